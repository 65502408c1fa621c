"""trace(): a recording of what every thread did, and the timeline that is written from it."""
