"""Draws worlds and declarations, and checks that the plan is true in each. docs/tested.md describes the method."""
