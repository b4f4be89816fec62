"""Time histories of the speckle pattern, and its time scales."""
