"""Geometric verification: deciding whether a query is an edited copy, or another view, of a stored image.

The stages are `voting` (patch correspondences to proposed transforms), `alignment` (Lucas-Kanade refinement), `cells`
and `pair_features` (measurements of the aligned pair), `classifier` and `verdict`. `copy_search` runs them against a
gallery, and `comparison` against one image.
"""
