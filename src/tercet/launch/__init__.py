"""Starting the ranks of a job, joining them into a group, and ending them."""
