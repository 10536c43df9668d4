from ..shipped import install


def download(datapath: str) -> None:
    install("dcdial_cmu_dog", datapath)
