"""A trained model in words, alike in the terminal, on the page and in reports."""

from core.results.models import Model


def training_facts(model: Model) -> dict[str, str]:
    training = model.card["training"]
    evaluation, counts, unit = training["evaluation"], training["counts"], training["unit"]
    low, high = evaluation["auc_interval"]
    screened = "; patches marked as artefact are left out" * training["screened"]
    grouping = training["group_by"] or "patient"
    classes = ", ".join(f"{training[side]} ({count:,})" for side, count in counts.items())
    return {
        "Predicts": f"{training['target']}: {training['positive']} against {training['negative']}",
        "Cohort": f"{sum(counts.values()):,} {unit}s: {classes}",
        "Evaluation": f"{len(evaluation['folds'])} folds by {grouping}",
        "AUC": f"{evaluation['auc']:.3f} (95% interval {low:.3f}–{high:.3f})",
        "Sensitivity": f"{evaluation['sensitivity']:.2f}",
        "Specificity": f"{evaluation['specificity']:.2f}",
        "Balanced accuracy": f"{evaluation['balanced_accuracy']:.2f}",
        "F1": f"{evaluation['f1']:.2f}",
        "Threshold": f"{training['threshold']:.2f}",
        "The call is made by": " + ".join(training["heads"]),
        "Each head alone, mean AUC of the folds": ", ".join(
            f"{head} {'–' if area is None else f'{area:.3f}'}"
            for head, area in evaluation["head_aucs"].items()
        ),
        "Features": model.recipe.title,
        "Prototypes": f"{len(model.shares)}{screened}",
    }
