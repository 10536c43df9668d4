from ..shipped import install


def download(datapath: str) -> None:
    install("conddl_wow", datapath)
