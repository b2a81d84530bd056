"""Transitions, and how they are collected."""
