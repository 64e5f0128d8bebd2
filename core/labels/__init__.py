"""Reading label tables and joining them to the slides and patients of a study."""
