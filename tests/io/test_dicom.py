"""Reading of DICOM images, including the non-conforming files that devices write."""

import io
import resource
import struct
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from helpers.cli import run_cli
from helpers.image_files import load_image, replace_dicom_tags, write_dicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

import tracker
from tracker.io.images import read_image

JPEG_ENCODINGS = ["jpeg", "lossless", "jpeg-ls", "jpeg2000"]
PREAMBLE_BYTES = 132  # Includes the "DICM" prefix.
JPEG_START_OF_IMAGE = b"\xff\xd8"
ADOBE_YBR_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01"


@pytest.fixture
def pixels(last_photo):
    """A 500×300 RGB crop of a fundus photograph."""
    return load_image(last_photo)[500:800, 300:800]


def measure_mean_error(path, expected_pixels):
    """Return the mean absolute difference between the image at `path` and `expected_pixels`."""
    actual_pixels = read_image(path).pixels.astype(int)
    return np.abs(actual_pixels - expected_pixels).mean()


def find_dataset_offset(content):
    """Return the offset of the first byte after the file meta information."""
    # The first element takes 12 bytes, and its last 4 give the length of the other elements.
    group_offset = PREAMBLE_BYTES + 12
    (group_length,) = struct.unpack("<I", content[group_offset - 4 : group_offset])
    return group_offset + group_length


def encode_jpeg(pixels, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=97, **options)
    return buffer.getvalue()


def replace_first_segment(frame, replacement):
    """Replace the first segment of a JPEG frame: JFIF or Adobe, which gives the colour space."""
    segment_length = int.from_bytes(frame[4:6])
    return JPEG_START_OF_IMAGE + replacement + frame[4 + segment_length :]


def write_jpeg_dicom(path, pixels, frame, **tags):
    """Write a DICOM file that has the size of `pixels`, and `frame` as its pixel data."""
    write_dicom(path, pixels, "jpeg")
    return replace_dicom_tags(path, path, PixelData=encapsulate([frame]), **tags)


@pytest.mark.parametrize(
    "encoding", ["rgb", "planar", "ybr422", "rle", "deflated", *JPEG_ENCODINGS]
)
def test_all_encodings_decode_to_same_colours(encoding, pixels, tmp_path):
    path = write_dicom(tmp_path / "IM0001", pixels, encoding)
    assert measure_mean_error(path, pixels) < 2


@pytest.mark.parametrize("encoding", [*JPEG_ENCODINGS, "rle"])
def test_planar_configuration_of_compressed_file_is_ignored(encoding, pixels, tmp_path):
    path = write_dicom(tmp_path / "image", pixels, encoding)
    replace_dicom_tags(path, path, PlanarConfiguration=1)
    assert measure_mean_error(path, pixels) < 2


JPEG_ENCODERS = {
    "JFIF": encode_jpeg,
    "Adobe, YBR": lambda pixels: replace_first_segment(encode_jpeg(pixels), ADOBE_YBR_SEGMENT),
    "Adobe, RGB": lambda pixels: encode_jpeg(pixels, keep_rgb=True, subsampling=0),
    "no marker, subsampled": lambda pixels: replace_first_segment(encode_jpeg(pixels), b""),
}


@pytest.mark.parametrize("header_colour_space", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize("variant", JPEG_ENCODERS)
def test_jpeg_colour_space_is_converted_once(variant, header_colour_space, pixels, tmp_path):
    frame = JPEG_ENCODERS[variant](pixels)
    path = write_jpeg_dicom(
        tmp_path / "image", pixels, frame, PhotometricInterpretation=header_colour_space
    )
    assert measure_mean_error(path, pixels) < 2


@pytest.mark.parametrize(
    ("header_colour_space", "pillow_mode"), [("RGB", "RGB"), ("YBR_FULL", "YCbCr")]
)
def test_jpeg_without_colour_space_marker_uses_header_colour_space(
    header_colour_space, pillow_mode, pixels, tmp_path
):
    samples = np.asarray(Image.fromarray(pixels).convert(pillow_mode))
    # Equal input and output colour spaces disable the encoder's colour conversion.
    jfif_frame = imagecodecs.jpeg_encode(
        samples, 97, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444"
    )
    frame = replace_first_segment(bytes(jfif_frame), b"")
    path = write_jpeg_dicom(
        tmp_path / "image", pixels, frame, PhotometricInterpretation=header_colour_space
    )
    assert measure_mean_error(path, pixels) < 2


@pytest.mark.parametrize(
    ("tags", "stored_size"),
    [
        ({"PixelAspectRatio": [5, 4]}, (500, 240)),
        ({"PixelAspectRatio": [4, 5]}, (400, 300)),
        ({"PixelSpacing": [0.0125, 0.01]}, (500, 240)),
    ],
)
def test_non_square_pixels_are_resampled_to_square(tags, stored_size, pixels, tmp_path):
    stored_pixels = np.asarray(Image.fromarray(pixels).resize(stored_size))
    path = write_dicom(tmp_path / "image", stored_pixels, **tags)
    assert measure_mean_error(path, pixels) < 2


@pytest.mark.parametrize("orientation", ["LF", "LH", "RF", "RH", "FL", "FR", "HL", "HR"])
def test_patient_orientation_is_applied(orientation, pixels, tmp_path):
    """`orientation` is the row direction and the column direction. "LF" is upright."""
    stored_pixels = pixels
    if "H" in orientation:
        stored_pixels = np.flipud(stored_pixels)
    if "R" in orientation:
        stored_pixels = np.fliplr(stored_pixels)
    if orientation[0] in "FH":
        stored_pixels = stored_pixels.swapaxes(0, 1)
    path = write_dicom(tmp_path / "image", stored_pixels, PatientOrientation=list(orientation))
    assert measure_mean_error(path, pixels) == 0


@pytest.mark.parametrize("has_file_meta", [True, False])
def test_file_without_preamble_is_read(has_file_meta, pixels, tmp_path):
    path = write_dicom(tmp_path / "image", pixels)
    content = path.read_bytes()
    start_offset = PREAMBLE_BYTES if has_file_meta else find_dataset_offset(content)
    path.write_bytes(content[start_offset:])
    assert measure_mean_error(path, pixels) == 0


@pytest.mark.parametrize(
    ("tags", "expected_date"),
    [
        ({"AcquisitionDateTime": "20260304101500", "StudyDate": "20260301"}, "2026-03-04"),
        ({"ContentDate": "20261224", "SeriesDate": "20260302"}, "2026-03-02"),
        ({"ContentDate": "20261224", "StudyDate": "20260301"}, "2026-03-01"),
        ({"AcquisitionDate": "19000101", "StudyDate": "20260301"}, "2026-03-01"),
        ({"AcquisitionDate": "99991231", "ContentDate": "20260301"}, "2026-03-01"),
        ({"StudyDate": ""}, "None"),
    ],
)
def test_date_follows_tag_precedence_and_skips_placeholders(tags, expected_date, pixels, tmp_path):
    path = write_dicom(tmp_path / "image", pixels, **tags)
    assert str(read_image(path).metadata.date) == expected_date


@pytest.mark.parametrize(
    ("tags", "expected_side"),
    [
        ({"ImageLaterality": "L"}, "left"),
        ({"Laterality": "R"}, "right"),
        ({}, None),
    ],
)
def test_side_is_read_from_either_laterality_tag(tags, expected_side, pixels, tmp_path):
    path = write_dicom(tmp_path / "image", pixels, **tags)
    assert read_image(path).metadata.side == expected_side


@pytest.mark.parametrize("encoding", JPEG_ENCODINGS)
def test_frame_with_wrong_size_or_truncated_data_is_rejected(encoding, pixels, tmp_path):
    path = write_dicom(tmp_path / "image", pixels, encoding)

    tall_path = replace_dicom_tags(path, tmp_path / "tall", Rows=900)
    expected_message = r"tall is .*declares 500×900 pixels, but its frame has"
    with pytest.raises(tracker.InputError, match=expected_message):
        read_image(tall_path)

    frame = next(generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=1))
    truncated_data = encapsulate([frame[: len(frame) // 2]])
    truncated_path = replace_dicom_tags(path, tmp_path / "half", PixelData=truncated_data)
    with pytest.raises(tracker.InputError, match="half is truncated"):
        read_image(truncated_path)


def test_jpeg_without_start_of_frame_segment_is_rejected(pixels, tmp_path):
    start_of_frame_marker = b"\xff\xc0"
    comment_marker = b"\xff\xfe"
    frame = encode_jpeg(pixels).replace(start_of_frame_marker, comment_marker, 1)
    path = write_jpeg_dicom(tmp_path / "image", pixels, frame)
    with pytest.raises(tracker.InputError, match=r"image is .*has no start-of-frame segment"):
        read_image(path)


def test_error_names_unsupported_transfer_syntax(pixels, tmp_path):
    path = write_dicom(tmp_path / "image", pixels, "jpeg")
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    dataset.save_as(path)
    with pytest.raises(tracker.InputError, match=r"MPEG-4.*Export it uncompressed"):
        read_image(path)


def test_error_names_unsupported_sop_class(populated_store, tmp_path):
    report_path = tmp_path / "report.dcm"
    populated_store.report("ann", report_path)
    with pytest.raises(tracker.InputError, match="Encapsulated PDF Storage, not an image"):
        read_image(report_path)


def test_decompression_bomb_is_rejected_within_memory_limit(pixels, tmp_path):
    """The dataset would decompress to 4 GiB, and the process is limited to 2 GiB."""
    path = write_dicom(tmp_path / "bomb", pixels, "deflated")
    content = path.read_bytes()
    file_header = content[: find_dataset_offset(content)]
    compressor = zlib.compressobj(wbits=-15)
    deflated_zeros = compressor.compress(bytes(2**24)) + compressor.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(file_header + deflated_zeros * 256)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    result = run_cli("analyze", path, status=1, preexec_fn=limit_memory)
    assert result.stderr == (
        f"{path} decompresses to over the limit of 200 MB. Export it at a lower resolution.\n"
    )
