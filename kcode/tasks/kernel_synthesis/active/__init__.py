"""Active learning: a committee picks the targets of the search, and a labeller judges the finds."""
