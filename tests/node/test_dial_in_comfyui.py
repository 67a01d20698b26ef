"""The dial and tuning in a real ComfyUI, on trained models and on tiny ones with random weights."""

import json
import math
import statistics
import subprocess
import threading
from dataclasses import asdict
from pathlib import Path

import httpx
import pytest

from app.cli.main import run
from app.core.errors import Cancelled, SageUpError
from app.core.events import Monitor, Notice, Progress, Stage
from app.jobs.compare import compare
from app.jobs.node import change_settings, keep_tuning, kept_tunings, last_run, switch_tuning
from app.jobs.node_state import last_jobs
from app.jobs.trial import Wanted
from app.jobs.tune import try_dial, tune
from app.workflow.files import read_workflow
from app.workflow.graph import prepare
from sageup_protocol.jobs import LeverUse
from sageup_protocol.tunings import KeptTuning
from tests.support.comfyui import Install, as_file, node
from tests.support.trees import snapshot

pytestmark = pytest.mark.xdist_group("tuning")
UNTUNED = Path(__file__).with_name("untuned_ddpm_pictures.ppm")
DOWNLOAD = "import huggingface_hub as hub; print(hub.hf_hub_download('google/ddpm-cifar10-32', '{}'))"


@pytest.fixture(scope="module")
def shared(comfy_rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    install = Install(comfy_rig, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAGEUP_CACHE_DIR", str(folder / "cache"))
        patch.setenv("SAGEUP_CONFIG_DIR", str(folder / "config"))
        install.add_node()
        try:
            install.start()
            yield install
        finally:
            install.stop()


@pytest.fixture(scope="module")
def weights(shared):
    command = [shared.layout.python, "-B", "-c", DOWNLOAD.format("diffusion_pytorch_model.safetensors")]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def install(shared, capsys):
    shared.start()
    for name in ("node-tunings.json", "node-settings.json", "profile.json"):
        (shared.layout.state_dir / name).unlink(missing_ok=True)
    capsys.readouterr()
    return shared


def tuned(install, folder, capsys, graph, *options):
    assert run(["tune", str(install.root), str(as_file(folder, graph)), "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def pictures(install, graph):
    """The passes that the trained model made, and each picture's bytes."""
    install.comfy.request("/test/ddpm")
    install.generate(graph)
    made = install.comfy.request("/test/ddpm")
    return made["passes"], made["pictures"]


def psnrs(these, those):
    errors = (
        statistics.fmean((a - b) ** 2 for a, b in zip(*pair, strict=True)) for pair in zip(these, those, strict=True)
    )
    return [10 * math.log10(255**2 / max(error, 1e-9)) for error in errors]


def untuned_pictures(install, weights):
    """The 20 pictures of seed 1000 with all 30 steps, which would take most of the test's time to sample.

    They owe nothing to our code, so they are stored. The first is sampled again, and all are if the file is deleted.
    """
    header, size = b"P6 32 640 255\n", 32 * 32 * 3
    if not UNTUNED.exists():
        _, made = pictures(install, install.ddpm_graph(weights, batch=20, seed=1000))
        UNTUNED.write_bytes(header + b"".join(map(bytes, made)))
    pixels = UNTUNED.read_bytes().removeprefix(header)
    stored = [pixels[start : start + size] for start in range(0, 20 * size, size)]
    _, first = pictures(install, install.ddpm_graph(weights, seed=1000))
    assert psnrs(stored[:1], first)[0] > 60, f"ComfyUI samples differently now. Delete {UNTUNED}."
    return stored


def wan(install, steps=20, **between):
    graph = install.graph(**between)
    graph["5"]["inputs"] |= {"steps": steps, "cfg": 1}
    return graph


def tried(install, graph, **asked):
    """A trial's id and what it measured."""
    test = prepare(graph, install.comfy.request("/object_info"))
    return install.comfy.run(test.fresh(), {"enabled": True} | asked, Monitor(), time_limit=600)


def at_faster(install, graph, budget=1):
    """Each sampler's passes, and the likeness to the result with none skipped."""
    before, _ = tried(install, graph, quality="balanced")
    after, measured = tried(install, graph, quality="faster", budget=budget)
    (judged,) = install.comfy.request("/sageup/likeness", {"before": before, "after": after})
    return [one["passes"] for one in measured["samplers"]], judged["psnr"] or math.inf


def keep(install, graph):
    models = tuple(one["model"] for one in tried(install, graph, quality="balanced", budget=0)[1]["samplers"])
    keep_tuning(install.layout, KeptTuning("mine", "Mine", 30, 2, "cpu", models, 16.0, ("forecast",)))


def uses(install):
    return {use.lever: use.obstacle for use in last_run(install.layout).counts.levers}


@pytest.mark.timeout(1800)
def test_on_a_trained_model_faster_needs_no_tuning_and_beats_its_rivals(install, weights):
    right = untuned_pictures(install, weights)[:4]
    change_settings(install.layout, enabled=True, quality="faster")
    passes, ours = pictures(install, install.ddpm_graph(weights, batch=4, seed=1000))
    assert passes <= 15 and min(psnrs(right, ours)) >= 30
    assert f"forecast steps ({30 - passes}/30)" in install.log.read_text("utf-8")

    change_settings(install.layout, enabled=True, quality="balanced")
    _, fewer_steps = pictures(install, install.ddpm_graph(weights, batch=4, seed=1000, steps=passes))
    for threshold in (0.1, 0.05, 0.02):  # the boldest that gives EasyCache no fewer passes than we make
        cache = {"EasyCache": {"reuse_threshold": threshold, "start_percent": 0.15, "end_percent": 0.95, "verbose": 0}}
        its_passes, cached = pictures(install, install.ddpm_graph(weights, batch=4, seed=1000, between=cache))
        if its_passes >= passes:
            break
    medians = [statistics.median(psnrs(right, made)) for made in (ours, fewer_steps, cached)]
    assert passes <= its_passes < 30 and medians[0] >= 3 + max(medians[1:])


@pytest.mark.parametrize(("sampler", "calls"), [("euler", 20), ("uni_pc", 20), ("dpmpp_2m", 20), ("heun", 39)])
def test_steps_are_skipped_under_each_kind_of_solver(install, sampler, calls):
    (passes,), psnr = at_faster(install, install.shapes_graph(sampler_name=sampler, steps=20))
    assert passes <= 0.75 * calls and 28 < psnr < math.inf


@pytest.mark.parametrize(
    ("changes", "obstacle"),
    [
        ({"sampler_name": "euler_ancestral"}, "irregular"),
        ({"sampler_name": "euler_cfg_pp"}, "irregular"),
        ({"sampler_name": "lms"}, "irregular"),
        ({"steps": 4}, "few-steps"),
        (
            {"between": {"LazyCache": {"reuse_threshold": 0, "start_percent": 0, "end_percent": 1, "verbose": 0}}},
            "own-cache",
        ),
    ],
)
def test_nothing_is_skipped_where_it_cannot_be_foreseen(install, changes, obstacle):
    graph = install.shapes_graph(**{"steps": 8} | changes)
    right = install.pixels(install.generate(graph))
    change_settings(install.layout, enabled=True, quality="fastest")
    saved = install.generate(graph)
    assert (install.pixels(saved), uses(install)) == (right, {"forecast": obstacle})
    assert read_workflow(saved).skipped == ()


@pytest.mark.parametrize("family", ["h3", "ltx2"])
def test_audio_is_forecast_with_its_video(install, family):
    graph = install.audio_and_video_graph(family)
    graph["5"]["inputs"]["steps"] = 20
    (passes,), psnr = at_faster(install, graph, budget=16)  # random weights are restless
    assert passes < 20 and 25 < psnr < math.inf


def test_two_models_hand_over_a_repaired_latent(install):
    graph = install.shapes_graph()
    shared = {name: value for name, value in graph["5"]["inputs"].items() if name not in ("seed", "denoise")}
    first = {"add_noise": "enable", "start_at_step": 0, "end_at_step": 15, "return_with_leftover_noise": "enable"}
    second = {"add_noise": "disable", "start_at_step": 15, "end_at_step": 30, "return_with_leftover_noise": "disable"}
    graph["first"] = node("KSamplerAdvanced", **shared | first, noise_seed=7)
    graph["5"] = node("KSamplerAdvanced", **shared | second | {"latent_image": ["first", 0]}, noise_seed=7)
    passes, psnr = at_faster(install, graph)
    assert len(passes) == 2 and max(passes) < 15 and psnr > 30


def test_a_prompt_that_sets_in_midway_is_never_forecast_from_before(install):
    graph = install.shapes_graph()
    (plain,), _ = at_faster(install, graph)
    graph["3"]["inputs"]["text_seed"] = 5
    for name, text, start, end in (("early", "2", 0, 0.45), ("late", "3", 0.45, 1)):
        graph[name] = node("ConditioningSetTimestepRange", conditioning=[text, 0], start=start, end=end)
    graph["both"] = node("ConditioningCombine", conditioning_1=["early", 0], conditioning_2=["late", 0])
    graph["5"]["inputs"]["positive"] = ["both", 0]
    (passes,), psnr = at_faster(install, graph)
    assert plain < passes < 24 and psnr > 30


def test_inpainting_is_repaired_within_its_mask(install):
    graph = install.shapes_graph()
    graph["none"], graph["all"] = (node("SolidMask", value=on, width=128, height=128) for on in (0, 1))
    graph["mask"] = node("MaskComposite", destination=["none", 0], source=["all", 0], x=40, y=0, operation="add")
    graph["masked"] = node("SetLatentNoiseMask", samples=["4", 0], mask=["mask", 0])
    graph["5"]["inputs"]["latent_image"] = ["masked", 0]
    (passes,), psnr = at_faster(install, graph)
    assert passes < 20 and 30 < psnr < math.inf


def test_a_custom_samplers_denoised_output_is_repaired_too(install):
    change_settings(install.layout, enabled=True, quality="faster")
    graph = install.shapes_graph()
    given = {name: graph["5"]["inputs"][name] for name in ("model", "positive", "negative", "latent_image", "cfg")}
    graph["sampler"] = node("KSamplerSelect", sampler_name="euler")
    graph["sigmas"] = node("BasicScheduler", model=given["model"], scheduler="simple", steps=20, denoise=1)
    graph["5"] = node(
        "SamplerCustom", **given, add_noise=True, noise_seed=1, sampler=["sampler", 0], sigmas=["sigmas", 0]
    )
    graph["denoised"] = node("ShapesDecode", samples=["5", 1])
    output = install.pixels(install.generate(graph, afresh=False))
    assert uses(install) == {"forecast": ""}
    graph["7"]["inputs"]["images"] = ["denoised", 0]
    assert install.pixels(install.generate(graph, afresh=False)) == output


def test_skipped_steps_count_as_time_saved(install):
    assert run(["node", str(install.root), "--quality", "Faster"]) == 0
    install.generate(install.shapes_graph({"delayed_model": {"on_load": 0, "each_pass": 0.1}}, steps=20))
    job = last_jobs(install.layout).last
    ((skipped, made),) = ((use.done, use.of - use.done) for use in job.levers)
    assert 0 < 0.1 * skipped <= job.saved <= 2 * skipped * job.stages["sample"] / made


def test_a_position_outranks_the_cache_keeps_what_is_loaded_and_marks_its_files(install):
    def generate(quality, prefix="clip"):
        change_settings(install.layout, enabled=True, quality=quality)
        graph["7"]["inputs"]["filename_prefix"] = prefix
        saved = install.generate(graph, afresh=False)
        return install.pixels(saved), [work.quality for work in read_workflow(saved).skipped]

    graph = install.shapes_graph(steps=16)
    exact, faster = generate("exact"), generate("faster")
    assert exact[0] != faster[0] and (exact[1], faster[1]) == ([], ["faster"])
    (job,) = install.comfy.request("/history?max_items=1").values()
    assert {*dict(job["status"]["messages"])["execution_cached"]["nodes"]} == {"1", "2", "3", "4", "ModelSamplingSD3"}
    assert generate("faster", "cached") == faster and uses(install) == {}
    keep(install, graph)
    assert generate("balanced")[1] == ["fastest"]
    assert generate("exact") == exact
    switch_tuning(install.layout, "mine", enabled=False)
    assert generate("faster") == faster  # sampled anew, with the same bits


@pytest.mark.parametrize(
    ("dial", "in_graph", "skips"),
    [
        ("balanced", "fastest", False),
        ("balanced", "fastest (draft)", True),
        ("faster", "balanced", False),
        ("exact", "faster", False),
    ],
)
def test_the_graph_node_sets_one_models_position(install, dial, in_graph, skips):
    change_settings(install.layout, enabled=True, quality=dial)
    install.generate(wan(install, 100, SageUpAttention={"backend": "auto", "quality": in_graph}))
    assert uses(install) == ({"forecast": ""} if skips else {})


def test_a_sampling_that_skipping_has_spoilt_is_redone_in_full(install):
    graph = install.shapes_graph({"NanAfterGap": {}}, steps=12)
    right = install.pixels(install.generate(graph))
    change_settings(install.layout, enabled=True, quality="fastest")
    saved = install.generate(graph)
    assert (install.pixels(saved), uses(install), read_workflow(saved).skipped) == (right, {"forecast": "fault"}, ())


def test_the_positions_are_tried_and_nothing_changes(install, tmp_path):
    before = snapshot(install.layout.state_dir), snapshot(install.root / "output")
    found = try_dial(install.root, Wanted(as_file(tmp_path, install.shapes_graph(steps=20))), Monitor())
    exact, balanced, faster, fastest = found.positions
    assert (exact.pairs, balanced.uses, balanced.pairs[0].psnr) == ((), (), None)
    assert 0 < faster.uses[0].done < fastest.uses[0].done and faster.pairs[0].psnr > 28
    assert (snapshot(install.layout.state_dir), snapshot(install.root / "output")) == before


def test_only_keep_lets_a_tuning_change_the_picture(install, tmp_path, capsys):
    graph = install.shapes_graph(steps=20)
    right = install.pixels(install.generate(graph, afresh=False))
    assert tuned(install, tmp_path, capsys, graph)["kept"] is False
    assert install.pixels(install.generate(graph, afresh=False)) == right
    found = tuned(install, tmp_path, capsys, graph, "--keep")
    assert found["levers"] == ["forecast"] and found["psnr"] >= 30 and found["after"]["passes"] < 16
    assert kept_tunings(install.layout)[0].budget == found["budget"]
    saved = install.generate(graph, afresh=False)
    assert install.pixels(saved) != right and read_workflow(saved).skipped[0].tuning == found["id"]
    assert run(["node", str(install.root), "--tuning-off", found["id"]]) == 0
    assert install.pixels(install.generate(graph, afresh=False)) == right


def test_a_model_is_known_again_after_dynamic_vram_has_cast_its_weights(install):
    keep(install, graph := wan(install, CastAtFirstLoad={}))
    install.generate(graph)
    assert uses(install) == {"forecast": ""}


def test_the_reference_outlasts_a_long_job_of_the_users_but_not_an_app_that_has_gone(install):
    install.comfy.request("/test/forget-after", 2)
    try:
        reference, _ = tried(install, wan(install, 3))
        install.queue(wan(install, 3, Slow={}))
        later, _ = tried(install, wan(install, 3))
        assert install.comfy.request("/sageup/likeness", {"before": reference, "after": later, "keep": True})
        install.wait(lambda: install.comfy.request(f"/sageup/trials/{reference}") is None, 30)
    finally:
        install.comfy.request("/test/forget-after", 600)


def test_a_slowed_reference_run_does_not_count_as_a_gain(install, tmp_path):
    found = tune(install.root, Wanted(as_file(tmp_path, wan(install, SlowAtFirst={}))), 24, Monitor())
    assert found.tuning.speedup == found.speedup <= 1.3 * found.before.passes / (found.after.passes - 1)


def test_four_steps_have_little_to_gain(install, weights, tmp_path, capsys):
    found = tuned(install, tmp_path, capsys, install.ddpm_graph(weights, steps=4), "--keep")
    assert (found["headline"], found["levers"], found["speedup"]) == ("There is little to gain", [], 1)
    assert asdict(LeverUse("forecast", "few-steps")) in found["left_out"]
    assert (found["kept"], found["psnr"], kept_tunings(install.layout)) == (False, None, [])


def test_no_lever_is_credited_with_a_run_that_it_was_not_part_of(install, tmp_path, capsys):
    found = tuned(install, tmp_path, capsys, wan(install, 20, NeverTheSame={}), "--keep")
    assert (found["levers"], found["speedup"], found["kept"]) == ([], 1, False)
    assert asdict(LeverUse("forecast", "fault")) in found["left_out"]


def test_a_workflow_that_picks_its_prompt_at_random_is_not_taken_for_a_sensitive_one(install, tmp_path):
    install.measure()
    graph = wan(install, 20)
    graph["2"] = {"class_type": "RandomPrompt", "inputs": {}}
    with pytest.raises(SageUpError, match="picks another seed, prompt or picture"):
        tune(install.root, Wanted(as_file(tmp_path, graph)), 30, Monitor(), keeps=True)
    assert kept_tunings(install.layout) == []


@pytest.mark.parametrize("kind", ["bypass", "hook"])
def test_a_lora_that_is_not_merged_is_part_of_the_model(install, kind):
    def with_lora(strength=0.5, number=1):
        graph = wan(install, 6)
        inputs = {"model": ["1", 0], "strength": strength, "number": number}
        graph["lora"] = {"class_type": "UnmergedLora", "inputs": inputs}
        inputs = {"cond_NEW": ["2", 0], "strength": 1, "set_cond_area": "default", "hooks": ["lora", 1]}
        if kind == "hook":
            graph["hooked"] = {"class_type": "ConditioningSetProperties", "inputs": inputs}
        graph["5"]["inputs"] |= {"positive": ["hooked", 0]} if kind == "hook" else {"model": ["lora", 0]}
        return graph

    def levers_used(graph):
        install.generate(graph)
        return set(uses(install))

    keep(install, wan(install, 6))
    assert [levers_used(with_lora()), levers_used(wan(install, 6))] == [set(), {"forecast"}]
    keep(install, with_lora())
    used = [levers_used(graph) for graph in (with_lora(), with_lora(0.6), with_lora(number=2), with_lora())]
    assert used == [{"forecast"}, set(), set(), {"forecast"}]


def test_models_without_such_loras_keep_the_identities_that_released_tunings_hold(install):
    plain, patched = "22df438be77af24d75b30456", "2710190ad8e3371ffd02783e"
    assert install.comfy.request("/test/identities") == [plain, patched, patched]


@pytest.mark.parametrize("kind", ["mkv", "webm"])
def test_a_video_is_read_tuned_and_played(install, tmp_path, kind):
    graph = wan(install, 100)  # random weights are too restless for fewer
    graph["4"]["inputs"]["length"] = 25
    inputs = {"images": ["6", 0], "filename_prefix": "clip", "codec": "vp9", "fps": 8, "crf": 32}
    graph["7"] = {"class_type": "SaveWEBM", "inputs": inputs}
    change_settings(install.layout, enabled=True, quality="fastest")
    saved = install.generate(graph, afresh=False)
    assert read_workflow(saved).skipped[0].levers == ("forecast",)
    if kind == "mkv":
        script = "import av, sys; i, o = av.open(sys.argv[1]), av.open(sys.argv[2], 'w'); o.metadata.update(i.metadata)"
        script += "; o.add_stream_from_template(i.streams[0]); o.start_encoding(); o.close()"
        subprocess.run([install.layout.python, "-B", "-c", script, saved, tmp_path / "clip.mkv"], check=True)
        assert read_workflow(tmp_path / "clip.mkv").graph == graph
        return
    events = []
    found = tune(install.root, Wanted(saved), 24, Monitor(events.append))
    (pair,) = found.pairs
    assert pair.animation[8:12] == b"WEBP" and pair.animation.count(b"ANMF") == 7
    assert pair.flicker and pair.worst_frame <= pair.psnr and found.size == "16 × 16 × 7"
    assert any(isinstance(event, Notice) and "This will take about" in event.text for event in events)


def test_a_quick_comparison_makes_three_runs(install, tmp_path):
    jobs = install.log.read_text("utf-8").count("got prompt")
    found = compare(install.root, Wanted(as_file(tmp_path, wan(install)), quick=True), Monitor())
    assert install.log.read_text("utf-8").count("got prompt") == jobs + 3
    assert (found.before.runs, found.after.runs, found.similarity) == (1, 1, 1)


def test_cancel_stops_a_confirming_run_and_the_node_forgets_the_reference(install, tmp_path, monkeypatch):
    cancelled, stages, forgotten, request = threading.Event(), [], [], type(install.comfy).request

    def cancel_in_second_run(event):
        stages.extend([event.title] if isinstance(event, Stage) else [])
        if isinstance(event, Progress) and stages[-1].startswith("Trying"):
            cancelled.set()

    def spy(self, path, body=None, **options):
        forgotten.extend(body["jobs"] if path == "/sageup/forget" else [])
        return request(self, path, body, **options)

    monkeypatch.setattr(type(install.comfy), "request", spy)
    with pytest.raises(Cancelled):
        tune(
            install.root,
            Wanted(as_file(tmp_path, wan(install, 5, Slow={}))),
            20,
            Monitor(cancel_in_second_run, cancelled),
        )
    install.wait(install.comfy.is_idle, 30)
    assert install.comfy.request(f"/sageup/trials/{forgotten[0]}") is None


def test_routes_switch_a_tuning_refuse_what_is_too_large_and_forget(install):
    def post(path, **how):
        return httpx.post(f"{install.comfy.address}/sageup/{path}", trust_env=False, **how)

    keep(install, wan(install))
    install.generate(wan(install))
    (listed,) = install.comfy.request("/sageup/tunings")
    assert (listed["levers"], listed["enabled"], listed["in_last_run"]) == (["forecast"], True, True)
    off = {"id": "mine", "enabled": False}
    assert post("tunings", json=off | {"enabled": "no"}).status_code == 400
    assert post("tunings", json=off | {"id": "other"}).status_code == 404
    assert post("tunings", content=json.dumps(off)).status_code == 403
    assert kept_tunings(install.layout)[0].enabled
    assert post("tunings", json=off).json() == [listed | {"enabled": False}]
    assert not kept_tunings(install.layout)[0].enabled

    assert post("likeness", json={"before": "x" * 2**16}).status_code == 413
    assert post("likeness", content=iter([b" " * 2**16, b"{}"])).status_code == 413
    assert post("likeness", content=b"[").status_code == 400
    token = post("handovers", json={"nodes": []}).json()["token"]
    post(f"handovers/{token}", json={"prompt": {}})
    assert [install.comfy.request(f"/sageup/handovers/{token}?answer") for _ask in range(2)] == [{"prompt": {}}, None]


def test_tunings_outlive_an_undo(install):
    keep(install, wan(install))
    install.stop()
    try:
        assert run(["undo", str(install.root), "--all", "--yes"]) == 0
    finally:
        install.add_node()
    assert kept_tunings(install.layout)
