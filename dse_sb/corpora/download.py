"""Downloads Mini LibriSpeech and DEMAND into the user's cache directory."""

import logging
import os
import tarfile
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pooch
from filelock import FileLock
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from dse_sb.errors import CorpusError

logger = logging.getLogger(__name__)

CACHE_VARIABLE = "DSE_SB_CACHE_DIRECTORY"
RETRY_COUNT, CHUNK_BYTES = 3, 1 << 18
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 1, 600
# Zenodo refuses the default one of requests.
USER_AGENT = "dse-sb (corpus download for speech enhancement training)"


class Source(NamedTuple):
    """A corpus to download. `url_template` takes an archive's name, and `checksums` maps each name to its MD5."""

    directory_name: str
    url_template: str
    checksums: dict[str, str]


SOURCES = {
    "speech": Source(
        "MiniLibriSpeech",
        "https://www.openslr.org/resources/31/{}",
        {
            "train-clean-5.tar.gz": "5df7d4e78065366204ca6845bb08f490",
            "dev-clean-2.tar.gz": "6d7ab67ac6a1d2c993d050e16d61080d",
        },
    ),
    "noise": Source(
        "DEMAND",
        "https://zenodo.org/records/1227121/files/{}?download=1",
        {
            "DKITCHEN_16k.zip": "7ffbf52d7f4699f96927846103dc8788",
            "DLIVING_16k.zip": "46741384d9e434a0bd8b3ec1830b6052",
            "DWASHING_16k.zip": "7e5ee9437ce9409c5f9a779b6212a240",
            "NFIELD_16k.zip": "a740046c6f4e174e16f5d568aaec5024",
            "NPARK_16k.zip": "80f1385a34d7f1705758926b57f138ce",
            "NRIVER_16k.zip": "54264db61d3fe073fb81f2e40e0d19b5",
            "OHALLWAY_16k.zip": "fe918bbb0e63e73d09ba7f4843ef33f1",
            "OMEETING_16k.zip": "62f7cfe7fe6d30b7d8a215fe37c2dfd2",
            "OOFFICE_16k.zip": "7b61cc2d182d5a654cb9c3101ddd4041",
            "PCAFETER_16k.zip": "99927d148128254141a9417d051510bb",
            "PRESTO_16k.zip": "b98d2e6854eeebb397f29a8ad7457092",
            "PSTATION_16k.zip": "d7448009f6c2aeb6ba570375df1750a3",
            "SPSQUARE_16k.zip": "205d0e7b8fe74504a2f8d252fc414b9e",
            "STRAFFIC_16k.zip": "2efa87262f272bbf9ba578088e81939c",
            "TBUS_16k.zip": "706b11b0d8504f9f3b3f3211e91b3863",
            "TCAR_16k.zip": "4d930012796bd298932245a26189f973",
            "TMETRO_16k.zip": "95daf4df678e13b120e14211e6d89571",
        },
    ),
}


def extract_archive(archive_path: Path, directory: Path) -> None:
    """Unpack an archive as `directory`, which appears only when complete. No member is written outside it."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory) / directory.name
        try:
            if archive_path.suffix == ".zip":
                with zipfile.ZipFile(archive_path) as zip_archive:
                    # ZipFile drops ".." and leading separators from names, and creates no links.
                    zip_archive.extractall(staging_directory)
            else:
                with tarfile.open(archive_path) as tar_archive:
                    tar_archive.extractall(staging_directory, filter="data")
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise CorpusError(f"{archive_path} cannot be unpacked: {error}") from error
        staging_directory.rename(directory)


def get_retry_delay(error: Exception, attempt_index: int) -> float:
    """Return the seconds to wait after `error`: those of the server's Retry-After header, or else a growing delay."""
    response = getattr(error, "response", None)
    if response is not None and (value := response.headers.get("Retry-After")):
        with suppress(InvalidHeader):
            return Retry().parse_retry_after(value)
    return FIRST_RETRY_SECONDS * 2**attempt_index


def fetch_archive(source: Source, name: str, directory: Path) -> Path:
    """Download the archive `name` into `directory`, repeating after a refusal, a lost connection or a wrong MD5."""
    url, attempt_index = source.url_template.format(name), 0
    fetcher = pooch.create(directory, "", registry={name: f"md5:{source.checksums[name]}"}, urls={name: url})
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=CHUNK_BYTES, headers={"User-Agent": USER_AGENT})
    while True:
        try:
            return Path(fetcher.fetch(name, downloader=downloader))
        except (OSError, ValueError) as error:
            delay_seconds = get_retry_delay(error, attempt_index)
            if attempt_index == RETRY_COUNT or delay_seconds > MAX_RETRY_SECONDS:
                when = f"in {delay_seconds / 60:.0f} minutes" if delay_seconds > MAX_RETRY_SECONDS else "later"
                raise CorpusError(
                    f"downloading {url} failed: {error}\n"
                    f"Run the command again {when}, or save that file as {directory / name}"
                ) from error
            logger.warning("Downloading %s failed (%s); trying again in %.0f s.", name, error, delay_seconds)
        time.sleep(delay_seconds)
        attempt_index += 1


def download_corpus(role: str) -> Path:
    """Return the directory of the "speech" or "noise" corpus, after downloading the archives that it still lacks."""
    source = SOURCES[role]
    root = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("dse-sb")) / source.directory_name
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        for index, name in enumerate(source.checksums, 1):
            directory = root / name.partition(".")[0]
            if not directory.exists():
                logger.info("%s: archive %d of %d", source.directory_name, index, len(source.checksums))
                archive_path = fetch_archive(source, name, root)
                extract_archive(archive_path, directory)
                archive_path.unlink()
    return root
