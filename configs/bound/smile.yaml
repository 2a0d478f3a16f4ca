# Trains as Jensen-Shannon; its training curve is a clipped Donsker-Varadhan.
name: smile
clip: 5.0
