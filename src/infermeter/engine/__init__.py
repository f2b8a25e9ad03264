"""The controller: it plans cases, starts workers and decides. It never imports a framework."""
