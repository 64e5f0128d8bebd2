"""Who a report or a table is for, which decides what it may tell."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from core.study.annotations import Annotation
from core.study.reviews import Review


@dataclass(frozen=True, slots=True)
class Audience:
    hidden: Callable[[str], bool] = lambda slide_id: False
    """Whether blind mode keeps a slide's results from them."""
    public: bool = False
    """Then authors' names, and what people wrote about cases, are left out."""

    def reviews(self, reviews: list[Review]) -> list[Review]:
        shown = [review for review in reviews if not self.hidden(review.slide_id)]
        if not self.public:
            return shown
        reviewers = sorted({review.reviewer for review in shown})
        aliases = {name: f"Reviewer {number}" for number, name in enumerate(reviewers, 1)}
        return [replace(one, reviewer=aliases[one.reviewer], comment="") for one in shown]

    def annotations(self, annotations: list[Annotation]) -> list[Annotation]:
        return [one.anonymous() for one in annotations] if self.public else annotations


INSIDER = Audience()
