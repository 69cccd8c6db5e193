"""The depth estimator: fusing the network's output with priors, steadiness, upsampling and clouds."""
