"""How reports and charts show the metrics."""

METRIC_NAMES = {
    "accuracy": "accuracy",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
    "f1": "micro-F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


def metric_name(key: str) -> str:
    return METRIC_NAMES.get(key, key)


def metric_text(key: str, value: float) -> str:
    if key == "accuracy":
        return f"{value:.1%}"
    if key in ("rmse", "mae"):
        return f"{metric_name(key)} {value:,.0f}" if value >= 1000 else f"{metric_name(key)} {value:.4g}"
    return f"{metric_name(key)} {value:.3f}"
