-- MLflow and Optuna both keep a table of schema versions, so they cannot share a database.
CREATE DATABASE mlflow;
CREATE DATABASE optuna;
