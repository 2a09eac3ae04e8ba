"""Typed IR: partial evaluation, facts about values, Buffers, reverse and forward."""
