"""The modules that decode a user's compressed tables give the planned vectors, eagerly and in every exported form."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from coded_plans import planned_vectors, random_vocabulary
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save
from torch import nn

from effselect import InputError
from effselect.compression.packing import packed_groups
from effselect.compression.plan import Plan
from effselect.learners.module.coded import CodedRows, CodedVectors
from effselect.learners.module.id_decoder import IdDecoder
from effselect.learners.module.module_ids import ModuleIds, TableGroup

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)
IDS = 900
PADDING_VECTOR = torch.tensor([[0.1, 0.2, 0.3, 0.4, 0.5]])


def packed(form="codes", field_starts=(0,), padding=(), seed=0, count=IDS, **shape):
    """A decoder, the plan's vocabularies, and the ids that have a code: two in three."""
    ids, random = (
        ModuleIds((TableGroup(("table",), np.ones(count), padding, field_starts),)),
        np.random.default_rng(seed),
    )
    coded = np.setdiff1d(np.flatnonzero(np.arange(count) % 3), padding)
    parts = np.split(ids.of_rows["table"][coded], coded.searchsorted(field_starts[1:]))
    vocabularies = [random_vocabulary(random, part, form, **shape) for part in parts]
    return IdDecoder(*packed_groups(Plan(vocabularies), ids)), vocabularies, torch.tensor(coded)


class Served(nn.Module):
    """A fused deep and wide table with padding, a plain table, and shared rows."""

    def __init__(self, seed=0):
        super().__init__()
        fused = packed("codes", (0, 40), (3,), seed, axes=4, widest=31)[0]
        self.deep = CodedVectors(fused, 0, PADDING_VECTOR[:, :4])
        self.wide = CodedVectors(fused, 4, PADDING_VECTOR[:, 4:], holds_bytes=False)
        self.plain = CodedVectors(packed(seed=seed)[0], 0, torch.empty(0, 5))
        self.id_map = CodedRows(packed("rows", (0, 40), (3,), seed)[0])

    def forward(self, ids):
        return torch.cat([self.deep(ids), self.wide(ids), self.plain(ids), self.id_map(ids).unsqueeze(-1) * 1.0], -1)


@pytest.fixture(scope="module")
def served():
    return Served().eval()


def all_ids():
    return torch.arange(IDS).reshape(-1, 2)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.sampled_from([("rows", 1, 9), ("codes", 0, 0), ("codes", 3, 4), ("codes", 20, 31)]),
    st.sampled_from([(0,), (0, 1, 500)]),
    st.sampled_from([(), (7,)]),
    st.integers(0, 99),
    st.sampled_from([(IDS, 5), (4500, 61)]),  # held decoded, or decoded at each call
)
def test_the_loop_and_the_tensors_give_the_planned_vectors(shape, field_starts, padding, seed, size):
    (form, axes, widest), (count, columns) = shape, size
    decoder, vocabularies, coded = packed(
        form, field_starts, padding, seed, count, axes=axes, widest=widest, columns=columns
    )
    padding_vectors = torch.linspace(0, 1, columns)[None][: len(padding)]
    if form == "rows":
        rows = torch.cat([padding_vectors, *(torch.tensor(part.codebook.rows) for part in vocabularies)])
        table = nn.Sequential(CodedRows(decoder), nn.Embedding.from_pretrained(rows))
        assert table[0].rows == len(rows)
    else:
        table = CodedVectors(decoder, 0, padding_vectors)
    repeated = torch.cat([torch.arange(count), torch.tensor(np.random.default_rng(seed).zipf(1.2, 999) % count)])
    found = table(repeated)
    expected = np.vstack([planned_vectors(part) for part in vocabularies])
    np.testing.assert_allclose(found[coded], expected, atol=1e-4)
    assert torch.equal(found[list(padding)], padding_vectors)
    torch.testing.assert_close(torch.fx.symbolic_trace(table)(repeated), found, atol=1e-4, rtol=0)


def stored_script(model):
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def pickled(model):
    torch.save(nn.ModuleList(model.children()), file := io.BytesIO())
    loaded = copy.deepcopy(model)
    loaded.deep, loaded.wide, loaded.plain, loaded.id_map = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    return loaded


DYNAMIC = [{0: torch.export.Dim.DYNAMIC}]
CONVERTERS = {
    "deepcopy": copy.deepcopy,
    "pickle": pickled,
    "script": stored_script,
    "trace": lambda model: torch.jit.trace(model, all_ids()[:7]),
    "fx, script": lambda model: torch.jit.script(torch.fx.symbolic_trace(model)),
    "export": lambda model: torch.export.export(model, (all_ids()[:7],), dynamic_shapes=DYNAMIC).module(),
    "compile": lambda model: torch.compile(model, backend="eager", fullgraph=True, dynamic=False),
    "vmap": torch.vmap,
}


@pytest.mark.parametrize("converter", CONVERTERS)
def test_converted_modules_give_the_same_and_refuse_the_same(served, converter):
    converted = CONVERTERS[converter](served)
    torch.testing.assert_close(converted(all_ids()), served(all_ids()))
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        converted(all_ids() + 2**32)


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (False, None), (True, None)])
def test_onnx(served, dynamo, opset, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    path = tmp_path / "model.onnx"
    dynamic = {"dynamic_shapes": DYNAMIC} if dynamo else {"dynamic_axes": {"ids": {0: "rows"}}}
    torch.onnx.export(served, all_ids()[:7], path, input_names=["ids"], dynamo=dynamo, opset_version=opset, **dynamic)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    torch.testing.assert_close(torch.tensor(*session.run(None, {"ids": all_ids().numpy()})), served(all_ids()))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"ids": all_ids().numpy() - 1})


@pytest.mark.parametrize("wrong", [-1, IDS, 2**32 + 7, 7.0])
def test_ids_that_the_original_refuses_are_refused(served, wrong):
    ids = torch.tensor([[3, wrong]])
    with pytest.raises((IndexError, RuntimeError)) as original:
        nn.Embedding(IDS, 1)(ids)
    for table in (served.deep, nn.Sequential(served.id_map, nn.Embedding(served.id_map.rows, 1))):
        with pytest.raises(original.type):
            table(ids)


@pytest.mark.parametrize("ids", [torch.tensor(3), all_ids()[:0], all_ids().T, all_ids().int()[:, 1]])
def test_ids_of_any_shape(served, ids):
    for model in (served, torch.fx.symbolic_trace(served)):
        torch.testing.assert_close(model(ids), served(torch.arange(IDS))[ids])
    assert served.id_map(ids).dtype == ids.dtype


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_another_dtype_only_rounds_the_result(served, dtype):
    table = copy.deepcopy(served.deep).to(dtype)
    assert torch.equal(table(all_ids()), served.deep(all_ids()).to(dtype))
    tolerance = max(1e-5, 4 * torch.finfo(dtype).eps)
    torch.testing.assert_close(torch.fx.symbolic_trace(table)(all_ids()), table(all_ids()), atol=tolerance, rtol=0)


def test_what_is_held_decoded_is_never_given_out_and_follows_the_model(served):
    model = copy.deepcopy(served)
    with torch.inference_mode():
        model(all_ids())
    for table in (model.deep, model.id_map):
        table(all_ids()[:, 0]).zero_()
    assert torch.equal(model(all_ids()), served(all_ids()))
    assert model.deep.double()(all_ids()).dtype == torch.float64
    model.wide.load_state_dict({"padding_vectors": torch.tensor([[7.0]])})
    assert model.wide(torch.tensor([3])).item() == 7


@pytest.mark.parametrize("save", [torch.save, lambda table, file: torch.jit.save(torch.jit.script(table), file)])
def test_what_is_held_decoded_is_not_saved(served, save):
    table, before, after = copy.deepcopy(served.plain), io.BytesIO(), io.BytesIO()
    save(table, before)
    decoded = table(torch.arange(IDS))
    save(table, after)
    assert after.tell() < before.tell() + decoded.nbytes / 4


def test_large_tables_take_what_small_ones_do_from_several_threads():
    ids = torch.arange(8000).reshape(-1, 4)
    vectors = CodedVectors(packed(padding=(3,), count=8000)[0], 0, PADDING_VECTOR)
    for table in (vectors, CodedRows(packed("rows", padding=(3,), count=8000)[0])):
        parts, expected = [torch.tensor(3), ids[:0], ids.T, ids.int()[:, 1], *ids.split(100)], table(ids.flatten())
        with ThreadPoolExecutor(4) as threads:
            for part, found in zip(parts, threads.map(table, parts), strict=True):
                assert torch.equal(found, expected[part])
        torch.testing.assert_close(torch.vmap(table)(ids), table(ids))
        table, reused = copy.deepcopy(table), ids[:10].clone()
        for step in (0, 0, 0, 1, 0, 1, 1):  # the same ids again, and others in the same tensor
            reused += step
            for part in (reused, reused.flatten(), reused.flatten()):
                found = table(part)
                assert torch.equal(found, expected[part])
                found.zero_()
    for wrong in (-1, 8000):
        with pytest.raises(IndexError):
            vectors(torch.tensor([3, wrong]))


def test_all_buffers_follow_the_device(served):
    assert copy.deepcopy(served).to("meta")(all_ids().to("meta")).shape == served(all_ids()).shape


def test_the_state_holds_the_bytes_once_and_rebuilds_all(served):
    state, other = load(save(served.state_dict())), Served(seed=1)
    assert set(state) == {
        *("deep.stored", "plain.stored", "id_map.stored"),
        *("deep.padding_vectors", "wide.padding_vectors"),
    }
    assert not torch.equal(other(all_ids()), served(all_ids()))
    other.load_state_dict(state)
    assert torch.equal(other(all_ids()), served(all_ids()))
    assert other.id_map.rows == served.id_map.rows
    with pytest.raises(InputError, match="form rows"):
        other.load_state_dict(state | {"deep.stored": state["id_map.stored"]})
    with pytest.raises(InputError, match="damaged"):
        other.load_state_dict(state | {"deep.stored": state["deep.stored"][:-30]})
