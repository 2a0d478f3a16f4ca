# A difference of held-out log-likelihoods. It has no ceiling, and is no bound.
name: density
mixtures: true  # Student-t mixtures compete with the regression and the network
hidden: [96, 96, 96]  # the network's layers
weight_decay: 0.2
negatives: 256  # mismatched rows that check each held-out row's marginal density
