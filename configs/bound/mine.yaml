# Donsker-Varadhan, with the gradient corrected by a moving average.
name: mine
alpha: 0.1  # the weight of the new batch
