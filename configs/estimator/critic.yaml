# MINE: a trained critic. The groups bound, critic and encoder, and the keys of preprocessing, are its own.
name: critic
