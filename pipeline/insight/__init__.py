"""`inspect`, `verify`, `report` and `plan`: what a dataset holds, and what a build will take.

Nothing here imports Beam or torch, and only `plan` imports the code that builds rows and masks.
"""
