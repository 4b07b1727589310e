"""AnnData and Matrix Market give the fit of the same cells in a frame, and stay sparse."""

import gzip
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse
from sklearn.metrics import adjusted_rand_score

import oblong
from oblong import InputError
from oblong.cli import main
from oblong.core.rows import sparse as sparse_rows

N_CELLS, N_GENES = 240, 90
GENES = ["ID1", "HLA-A", *(f"G{k}" for k in range(2, N_GENES))]


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=N_CELLS)
    counts = rng.poisson(np.where(np.arange(N_GENES) % 3 == kind[:, None], 6, 0.3))
    with pd.option_context("future.infer_string", False):  # anndata 0.12 writes only such text.
        described = {
            "kind": pd.Categorical.from_codes(kind, ["T", "B", "NK"]),
            "donor": pd.Categorical.from_codes(rng.integers(4, size=N_CELLS), list("abcd")),
            "age": rng.uniform(20, 80, N_CELLS),
            "y": counts[:, 0] - counts[:, 5] + rng.normal(size=N_CELLS),
            "cluster": 7,
        }
        obs = pd.DataFrame(described, index=[f"AAC{k}-1" for k in range(N_CELLS)])
        data = anndata.AnnData(
            sparse.csr_matrix(counts.astype("f4")), obs, pd.DataFrame(index=GENES)
        )
        data.write_h5ad("cells.h5ad")
    Path("tenx").mkdir()
    io.mmwrite("tenx/matrix.mtx", sparse.coo_matrix(counts.T))
    Path("tenx/barcodes.tsv").write_text("\n".join(data.obs_names))
    with gzip.open("tenx/features.tsv.gz", "wt") as file:
        file.writelines(f"ENSG{k}\t{gene}\tGene Expression\n" for k, gene in enumerate(GENES))
    return data


def as_frame(cells):
    return pd.concat([cells.to_df().astype(float), cells.obs], axis=1)


@pytest.mark.parametrize("form", ["object", "dense", "file", "backed"])
@pytest.mark.parametrize("terms", [".", "age + . + kind + log(G7 + 1)", "G3 + kind"])
def test_a_dot_is_the_genes_and_obs_has_the_other_columns(terms, form, cells):
    frame = as_frame(cells)
    data = {"file": "cells.h5ad", "backed": anndata.read_h5ad("cells.h5ad", "r")}.get(form, cells)
    if form == "dense":
        data.X = data.X.toarray()
    options = {"where": "age > 25", "cov_type": "classical"}
    model = oblong.fit(f"y ~ {terms}", data, **options)
    named = terms.replace(".", " + ".join(f"`{gene}`" for gene in GENES))
    expected = oblong.fit(f"y ~ {named}", frame, **options)
    pd.testing.assert_frame_equal(model.tidy(), expected.tidy(), rtol=1e-6)
    assert_allclose(model.predict(data), expected.predict(frame), atol=1e-8)


def test_a_gap_in_a_sparse_matrix_drops_its_cell(cells):
    cells.X.data[3] = np.nan
    assert oblong.fit("y ~ .", cells, cov_type="classical").n_dropped_ == 1


@pytest.mark.parametrize("path", ["cells.h5ad", "tenx", "tenx/matrix.mtx"])
def test_clusters_come_out_by_cell_and_nothing_is_made_dense(path, cells, monkeypatch):
    monkeypatch.setattr(sparse_rows, "MOST_DENSE_BYTES", 8 * N_CELLS * N_GENES - 1)
    monkeypatch.setattr("oblong.clusters.solver._SMALL_CELLS", 0)

    assert main(["cluster", path, "--out", "labels.csv", "--save", "m.npz"]) == 0
    labels = pd.read_csv("labels.csv", index_col="cell")
    assert labels.index.tolist() == cells.obs_names.tolist()
    assert list(labels) == ["kind", "donor", "age", "y", "obs_cluster", "cluster"][-len(labels.T) :]
    assert adjusted_rand_score(labels.cluster, cells.obs.kind) == 1
    model = oblong.load("m.npz")
    assert model.labels == GENES
    assert_array_equal(model.predict(cells[:, ::-1]), labels.cluster)


def test_averaging_predicts_each_cell_and_never_makes_all_rows_dense(cells, monkeypatch):
    monkeypatch.setattr(sparse_rows, "MOST_DENSE_BYTES", 8 * N_CELLS * N_GENES - 1)
    monkeypatch.setattr("oblong.wide.sample._SMALL_SPARSE_CELLS", 0)
    options = ["--formula", "y ~ . + age", "--unpenalized", "age", "--no-shapes"]
    assert main(["average", "cells.h5ad", *options, "--out", "o.csv", "--save", "m.npz"]) == 0
    written = pd.read_csv("o.csv", index_col="cell")
    assert np.corrcoef(written.prediction, cells.obs.y)[0, 1] > 0.9
    assert_allclose(oblong.load("m.npz").predict(cells), written.prediction, atol=1e-6)
    with pytest.raises(InputError, match="needs it dense"):
        oblong.fit("y ~ .", cells, oblong.AdaptiveLasso())


def test_an_estimator_takes_the_object_and_matches_genes_by_name(cells):
    model = oblong.LeastSquares(cov_type="classical").fit(cells, cells.obs.y)
    assert list(model.feature_names_in_) == GENES
    assert_allclose(model.predict(cells[:, ::-1]), model.predict(as_frame(cells)))
    with pytest.raises(InputError, match="do not line up"):
        model.fit(cells, cells.obs.y[::-1])


def test_a_sheet_describes_donors_or_barcodes(cells):
    donors = pd.DataFrame({"donor": list("dcba"), "dose": [1.0, 2, 4, 8]})
    expected = oblong.fit("y ~ G3 + dose", as_frame(cells).merge(donors))
    assert_allclose(oblong.fit("y ~ G3 + dose", "cells.h5ad", join=donors).coef_, expected.coef_)
    cells.obs.reset_index(names="barcode").merge(donors)[::-1].to_csv("sheet.csv", index=False)
    model = oblong.fit("y ~ G3 + dose", "tenx", join="sheet.csv", on="barcode")
    assert_allclose(model.coef_, expected.coef_)


def test_a_bare_matrix_has_a_row_for_each_observation(cells):
    io.mmwrite("bare.mtx", cells.X.T)
    model = oblong.fit("column_1 ~ column_4", "bare.mtx", transpose=True)
    assert_allclose(model.coef_, oblong.fit("ID1 ~ G3", as_frame(cells)).coef_)


def test_genes_that_share_a_name_get_numbers(cells):
    cells.var_names = ["age", "A", "A", *GENES[3:]]
    assert oblong.fit("y ~ .", cells).labels[:3] == ["age-1", "A", "A-1"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("cells.h5ad", "not HDF5", "Cannot read cells.h5ad"),
        (
            "tenx/matrix.mtx",
            "%%MatrixMarket matrix coordinate real general\n2 2 9\n",
            "Cannot read",
        ),
        ("tenx/barcodes.tsv", "A\nB\n", "90 features and 2 barcodes"),
    ],
)
def test_damaged_files_are_errors(name, content, words, cells):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=words):
        oblong.fit("G2 ~ G3", name.partition("/")[0])
