"""Objective scores of enhanced speech, their confidence intervals, and the listening report."""

from dse_sb.evaluation.run import evaluate_directories, evaluate_mixtures
from dse_sb.evaluation.tables import format_summary

__all__ = ["evaluate_directories", "evaluate_mixtures", "format_summary"]
