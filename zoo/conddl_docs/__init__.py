from ..shipped import install


def download(datapath: str) -> None:
    install("conddl_docs", datapath)
