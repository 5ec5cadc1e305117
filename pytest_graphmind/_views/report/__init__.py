"""The HTML report: plain data about each run, and one page that draws it."""
