"""Finding copies among signatures: sketches propose pairs, a comparison confirms them, and groups form."""
