# Nguyen, Wainwright and Jordan.
name: nwj
