"""`gridmedian serve`: what the result topics say now, over HTTP and on a live page."""
