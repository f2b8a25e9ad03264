"""Values as text for people, and text as it may be stored."""
