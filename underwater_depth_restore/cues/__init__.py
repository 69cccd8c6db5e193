"""Scale cues: priors from objects of known size in the image, or from a stereo pair."""
