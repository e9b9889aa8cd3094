"""What maskmill is compared with. Each is a whole command: peers.py NAME CORPUS TOKENIZER OUTPUT CORES."""

import importlib
import itertools
import os
import sys
from pathlib import Path

LENGTH = 512


def hugging_face(files: list[str], name: str, output: str, processes: int) -> None:
    """run_mlm.py's route, with one column only and one pass for tokenizing and grouping. No shuffle, no masks."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import datasets
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def tokenize_and_group(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        encoded = tokenizer(
            batch["text"], return_attention_mask=False, return_token_type_ids=False, verbose=False
        )
        ids = list(itertools.chain.from_iterable(encoded["input_ids"]))
        return {"input_ids": [ids[i : i + LENGTH] for i in range(0, len(ids) - LENGTH + 1, LENGTH)]}

    dataset = datasets.load_dataset(
        "json", data_files=files, split="train", cache_dir=output, num_proc=processes
    )
    dataset.map(
        tokenize_and_group,
        batched=True,
        batch_size=100,
        remove_columns=dataset.column_names,
        num_proc=processes,
    )


def datatrove(files: list[str], name: str, output: str, cores: int) -> None:
    """Its tokenizer step, which shuffles documents within each output file. No packing, no masks."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer
    from huggingface_hub import hf_hub_download

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = hf_hub_download(name, "tokenizer.json")
    step = DocumentTokenizer(output, tokenizer_name_or_path=tokenizer, eos_token="[SEP]", batch_size=100)
    pipeline = [JsonlReader(os.path.dirname(files[0])), step]
    LocalPipelineExecutor(pipeline, tasks=cores, workers=cores, logging_dir=f"{output}/logs").run()


def native(library: str, files: list[str], name: str, output: str) -> None:
    """nanotoken or gigatoken on all cores, then a dump of the ids. No shuffle, packing, masks or checksums."""
    import numpy as np
    from huggingface_hub import hf_hub_download

    module = importlib.import_module(library)
    tokenizer = module.Tokenizer(hf_hub_download(name, "tokenizer.json"))
    encoded = tokenizer.encode_files(module.JsonlFileSource(files, field="text"))
    if library == "nanotoken":
        ids, offsets = encoded.ids, encoded.offsets
    else:  # an Awkward Array
        ids, offsets = encoded.layout.content.data, encoded.layout.offsets.data
    os.makedirs(output)
    np.asarray(ids, np.uint16 if tokenizer.vocab_size <= 2**16 else np.uint32).tofile(f"{output}/ids")
    np.asarray(offsets).tofile(f"{output}/offsets")


def bare_tokenizers(files: list[str], name: str, output: str) -> None:
    """tokenizers 1.x on all cores, a file at a time, then a dump of the ids. For Unigram, which the others lack."""
    import msgspec
    import numpy as np
    import tokenizers
    from huggingface_hub import hf_hub_download

    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    os.makedirs(output)
    with open(f"{output}/ids", "wb") as ids:
        for file in files:
            texts = [
                record["text"] for record in msgspec.json.Decoder().decode_lines(Path(file).read_bytes())
            ]
            for encoding in tokenizer.encode_batch(texts, add_special_tokens=False):
                ids.write(np.from_dlpack(encoding.ids_dlpack))


if __name__ == "__main__":
    peer, corpus, tokenizer_name, output_folder, core_count = sys.argv[1:]
    paths = sorted(map(str, Path(corpus).iterdir()))
    {
        "hugging-face": lambda: hugging_face(paths, tokenizer_name, output_folder, int(core_count)),
        "datatrove": lambda: datatrove(paths, tokenizer_name, output_folder, int(core_count)),
        "tokenizers": lambda: bare_tokenizers(paths, tokenizer_name, output_folder),
        "nanotoken": lambda: native(peer, paths, tokenizer_name, output_folder),
        "gigatoken": lambda: native(peer, paths, tokenizer_name, output_folder),
    }[peer]()
