# Donsker-Varadhan, with the gradient of the batch alone.
name: dv
