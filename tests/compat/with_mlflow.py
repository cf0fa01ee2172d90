"""MLflow's migrations, tracking and registry against the empty database whose URL is in DATABASE_URL."""

import os
import tempfile

from mlflow import MlflowClient

url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
client = MlflowClient(tracking_uri=url, registry_uri=url)
with tempfile.TemporaryDirectory() as artifacts:
    experiment = client.create_experiment("rates", artifact_location=artifacts)
    for rate in (0.1, 0.2, 0.3):
        run = client.create_run(experiment, tags={"team": "a"}).info.run_id
        client.log_param(run, "rate", rate)
        for step in range(3):
            client.log_metric(run, "loss", rate / (step + 1), step=step)
        client.set_terminated(run)

    found = client.search_runs([experiment], "metrics.loss < 0.09 AND tags.team = 'a'", order_by=["metrics.loss DESC"])
    assert [each.data.params["rate"] for each in found] == ["0.2", "0.1"], found
    assert len(client.get_metric_history(run, "loss")) == 3

    client.create_registered_model("model")
    client.create_model_version("model", artifacts, run_id=run)
    client.set_registered_model_alias("model", "best", "1")
    assert client.get_model_version_by_alias("model", "best").run_id == run
    client.delete_experiment(experiment)
