"""Whole Jacobians and Hessians, dense or sparse, from a derivative's graph."""
