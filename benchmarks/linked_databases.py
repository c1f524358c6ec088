"""Real databases as a table `subjects` and event tables. The key is `id`, and the time is `time`."""

import pandas as pd


def read_file(directory, name):
    return pd.read_csv(directory / "data" / "tables" / f"{name}.csv.gz")


def read_nafld(directory):
    events = {name: read_file(directory, f"nafld_{name}") for name in ("labs", "diagnoses")}
    return {
        "subjects": read_file(directory, "nafld_patients"),
        **{name: table.rename(columns={"days": "time"}) for name, table in events.items()},
    }


def read_pbc(directory):
    """Split pbcseq into patients, laboratory results, and the clinical signs that were present at a visit."""
    visits = read_file(directory, "pbcseq").rename(columns={"day": "time"})
    signs = visits.melt(["id", "time"], ["ascites", "hepato", "spiders"], "sign").query("value == 1")
    return {
        "subjects": visits[["id", "futime", "status", "trt", "age", "sex"]].drop_duplicates("id"),
        "labs": visits[["id", "time", "bili", "chol", "albumin", "alk.phos", "ast", "platelet", "protime"]],
        "signs": signs.drop(columns="value").sort_values(["id", "time"]),
    }


def read_cdnow(directory):
    """Split the purchases of 5,000 customers into the first one, and later ones by the days since the first."""
    orders = read_file(directory, "cdnow").rename(columns={"users_id": "id"}).query("id <= 5000")
    days = (pd.to_datetime(orders.pop("date")) - pd.Timestamp("1997-01-01")).dt.days
    first_days, is_repeat = days.groupby(orders.id).transform("min"), orders.id.duplicated()
    return {
        "subjects": orders.assign(joined=first_days)[~is_repeat].rename(
            columns={"cds": "first_cds", "amt": "first_amt"}
        ),
        "orders": orders.assign(time=days - first_days)[is_repeat],
    }


DATABASES = {"nafld": read_nafld, "pbc": read_pbc, "cdnow": read_cdnow}
