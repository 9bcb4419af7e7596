"""The arrays that a traced function makes, and its calls of libraries."""
