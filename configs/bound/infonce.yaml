# InfoNCE, in both directions.
name: infonce
