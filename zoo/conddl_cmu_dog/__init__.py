from ..shipped import install


def download(datapath: str) -> None:
    install("conddl_cmu_dog", datapath)
