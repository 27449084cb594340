"""Sets runs side by side: matches their layers, and explains their differences."""
