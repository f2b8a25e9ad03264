"""What people read: a record as a page of lines and tables, which the formats then draw."""
