# Jensen-Shannon.
name: js
