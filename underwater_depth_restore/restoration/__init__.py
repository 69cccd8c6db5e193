"""From a fitted water to a restored picture."""
