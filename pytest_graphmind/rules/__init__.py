"""What Anthropic's and OpenAI's APIs refuse, checked offline."""

from ._catalog import RULES, Rule, Violation
from ._check import check_request
from ._models import MODELS, Model, find_model

__all__ = ["MODELS", "RULES", "Model", "Rule", "Violation", "check_request", "find_model"]
