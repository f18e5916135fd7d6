"""The page that `highline explore` serves.

Only `server`, `page` and `figures` import Bokeh. The rest is tested without a browser.
"""
