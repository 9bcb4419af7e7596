"""The tile program that all targets share, its passes and its interpreter."""
