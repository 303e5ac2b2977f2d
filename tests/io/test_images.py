"""Every image file gives the same analysis as the reference file, or an error with the cause."""

import io
import shutil
import struct
import zlib
from functools import partial

import cv2
import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from helpers.image_files import load_image, make_exif, save_image, write_dicom
from PIL import ExifTags, Image, ImageCms

import tracker
from tracker.io.images import read_image


@pytest.fixture
def pixels(last_photo):
    return load_image(last_photo)


@pytest.fixture
def cropped_pixels(pixels):
    """A 500×300 crop, for tests that decode an image and do not analyse it."""
    return pixels[500:800, 300:800]


def scale_bit_depth(pixels, bit_depth):
    if bit_depth == 8:
        return pixels
    return pixels.astype(np.uint16) << (bit_depth - 8)


def save_high_depth_image(path, pixels, bit_depth):
    bgr_pixels = pixels[..., ::-1]
    cv2.imwrite(str(path), scale_bit_depth(bgr_pixels, bit_depth))
    return path


def save_planar_tiff(path, pixels, bit_depth, **options):
    planes = np.moveaxis(scale_bit_depth(pixels, bit_depth), 2, 0)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", **options)
    return path


def add_alpha_channel(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 255)])


def pad_asymmetrically(pixels):
    return np.pad(pixels, ((30, 200), (700, 150), (0, 0)))


def fill_background(pixels, grey_level):
    """Set the pixels outside the circular field of view to `grey_level`."""
    foreground_indices = np.argwhere(pixels[..., 0] > 30)
    center_y, center_x = (foreground_indices.min(axis=0) + foreground_indices.max(axis=0)) / 2
    radius_px = np.ptp(foreground_indices[:, 0]) / 2
    y, x = np.indices(pixels.shape[:2])
    field_mask = np.hypot(y - center_y, x - center_x) < radius_px
    return np.where(field_mask[..., None], pixels, grey_level)


def add_camera_overlays(pixels):
    """Draw an orientation notch on the edge of the field of view, and a caption outside it."""
    notched_pixels = cv2.circle(pixels.copy(), (1215, 215), 28, (190, 80, 50), -1)
    return cv2.putText(notched_pixels, "DOE^J 2026", (10, 60), 0, 1.5, (255, 255, 120), 3)


def raise_black_level(pixels):
    field_mask = pixels.max(axis=2, keepdims=True) > 20
    return np.where(field_mask, 100 + 0.6 * pixels, 0)


def crop_to_30_degrees(pixels):
    field_mask = cv2.circle(np.zeros_like(pixels), (600, 700), 490, (1, 1, 1), -1)
    return (pixels * field_mask)[200:1200, 100:1100]


def measure_absolute_error(actual_pixels, expected_pixels):
    return np.abs(actual_pixels.astype(int) - expected_pixels)


def assert_equivalent_analysis(actual, expected, relative_tolerance):
    assert actual.gradable
    assert actual.eye == expected.eye
    assert actual.area_mm2 == pytest.approx(expected.area_mm2, rel=relative_tolerance)


# Each writer takes a path and pixels. The key is the file name.
FORMAT_WRITERS = {
    "progressive.JPG": partial(save_image, progressive=True),
    "alpha.png": lambda path, pixels: save_image(path, add_alpha_channel(pixels)),
    "default.tif": save_image,
    "default.bmp": save_image,
    "png content.jpg": partial(save_image, format="PNG"),
    "no suffix": partial(save_image, format="JPEG"),
    "Zoë 李 p.2024.png": save_image,
    "16.png": partial(save_high_depth_image, bit_depth=16),
    "12.png": partial(save_high_depth_image, bit_depth=12),
    "planar 16.tif": partial(save_planar_tiff, bit_depth=16),
    "planar 12 lzw.tif": partial(save_planar_tiff, bit_depth=12, compression="lzw"),
    "planar 8.tif": partial(save_planar_tiff, bit_depth=8),
    "12.tif": partial(save_high_depth_image, bit_depth=12),
    "off centre.png": lambda path, pixels: save_image(path, pad_asymmetrically(pixels)),
    "grey background.png": lambda path, pixels: save_image(path, fill_background(pixels, 128)),
    "white background.png": lambda path, pixels: save_image(path, fill_background(pixels, 255)),
    "notch and caption.png": lambda path, pixels: save_image(path, add_camera_overlays(pixels)),
    "cropped.png": lambda path, pixels: save_image(path, pixels[170:-170]),
    "no background.png": lambda path, pixels: save_image(path, pixels[330:1080, 60:1250]),
}


@pytest.mark.parametrize("file_name", FORMAT_WRITERS)
def test_analysis_is_independent_of_file_format_and_background(
    file_name, pixels, last_analysis, tmp_path
):
    path = FORMAT_WRITERS[file_name](tmp_path / file_name, pixels)
    assert_equivalent_analysis(tracker.analyze(path), last_analysis, relative_tolerance=0.05)


IMAGE_TRANSFORMS = {
    "underexposed": lambda pixels: pixels * 0.35,
    "low contrast": raise_black_level,
    "downsampled": partial(cv2.resize, dsize=None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "upsampled": partial(cv2.resize, dsize=None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC),
    "30 degrees": crop_to_30_degrees,
}


@pytest.mark.parametrize("transform_name", IMAGE_TRANSFORMS)
def test_analysis_is_robust_to_exposure_and_size(transform_name, pixels, last_analysis, tmp_path):
    path = save_image(tmp_path / "image.jpg", IMAGE_TRANSFORMS[transform_name](pixels))
    assert_equivalent_analysis(tracker.analyze(path), last_analysis, relative_tolerance=0.15)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(suffix, orientation, quarter_turns, cropped_pixels, tmp_path):
    stored_pixels = np.rot90(cropped_pixels, quarter_turns)
    exif = make_exif(orientation=orientation)
    image = read_image(save_image(tmp_path / f"image.{suffix}", stored_pixels, exif=exif))
    assert image.size == (500, 300)
    assert measure_absolute_error(image.pixels, cropped_pixels).mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_tiff_is_oriented_like_8_bit_image(orientation, cropped_pixels, tmp_path):
    exif = make_exif(orientation=orientation)
    png_path = save_image(tmp_path / "8.png", cropped_pixels, exif=exif)
    tiff_tags = [(ExifTags.Base.Orientation.value, "H", 1, orientation)]
    tiff_path = save_planar_tiff(tmp_path / "16.tif", cropped_pixels, 16, extratags=tiff_tags)

    expected = read_image(png_path)
    actual = read_image(tiff_path)
    assert actual.size == expected.size
    assert measure_absolute_error(actual.pixels, expected.pixels).max() <= 1


def create_wide_gamut_profile():
    """Return an ICC profile whose red and green are more saturated than those of sRGB."""
    primaries = [0.708, 0.292, 1, 0.17, 0.797, 1, 0.131, 0.046, 1]
    return imagecodecs.cms_profile(
        "rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.8
    )


@pytest.mark.parametrize("file_name", ["8.png", "8.jpg", "8.tif", "16.tif", "8.dcm"])
def test_embedded_icc_profile_is_applied(file_name, cropped_pixels, tmp_path):
    profile = create_wide_gamut_profile()
    wide_gamut_image = ImageCms.profileToProfile(
        Image.fromarray(cropped_pixels), ImageCms.createProfile("sRGB"), io.BytesIO(profile)
    )
    stored_pixels = np.asarray(wide_gamut_image)
    assert measure_absolute_error(stored_pixels, cropped_pixels).mean() > 10

    path = tmp_path / file_name
    if file_name == "8.dcm":
        write_dicom(path, stored_pixels, ICCProfile=profile)
    elif file_name == "16.tif":
        save_planar_tiff(path, stored_pixels, 16, iccprofile=profile)
    else:
        save_image(path, stored_pixels, icc_profile=profile)
    assert measure_absolute_error(read_image(path).pixels, cropped_pixels).mean() < 2


def test_invalid_icc_profile_is_ignored(cropped_pixels, tmp_path):
    path = save_image(tmp_path / "image.png", cropped_pixels, icc_profile=b"nonsense")
    assert (read_image(path).pixels == cropped_pixels).all()


def write_truncated_file(path, pixels, writer=save_image, **options):
    """Write `pixels` with `writer`, and discard the second half of the file."""
    content = writer(path, pixels, **options).read_bytes()
    path.write_bytes(content[: len(content) // 2])


def write_multipage_tiff(path, pixels):
    save_image(path, pixels, save_all=True, append_images=[Image.fromarray(pixels)])


def encode_png_chunk(chunk_type, data):
    length = struct.pack(">I", len(data))
    checksum = struct.pack(">I", zlib.crc32(chunk_type + data))
    return length + chunk_type + data + checksum


def write_oversized_png_header(path, _pixels):
    """Write a PNG file that declares 110 megapixels and has no pixel data."""
    signature = b"\x89PNG\r\n\x1a\n"
    header = struct.pack(">IIBBBBB", 11000, 10000, 8, 2, 0, 0, 0)
    path.write_bytes(signature + encode_png_chunk(b"IHDR", header) + encode_png_chunk(b"IDAT", b""))


def write_oversized_file(path, _pixels):
    with path.open("wb") as file:
        file.truncate(200_000_001)


# The writer and the expected error pattern for each file name.
INVALID_FILES = {
    "missing.jpg": (lambda path, _: None, "No such file"),
    "subdirectory": (lambda path, _: path.mkdir(), "is a directory"),
    "empty.jpg": (lambda path, _: path.touch(), "is empty"),
    "text.jpg": (lambda path, _: shutil.copy(__file__, path), "not an image"),
    "half.jpg": (write_truncated_file, "truncated"),
    "half.png": (write_truncated_file, "truncated"),
    "half.tif": (write_truncated_file, "truncated"),
    "half 16.png": (
        partial(write_truncated_file, writer=save_high_depth_image, bit_depth=16),
        "truncated",
    ),
    "half.dcm": (partial(write_truncated_file, writer=write_dicom), "truncated"),
    "half jpeg.dcm": (
        partial(write_truncated_file, writer=write_dicom, encoding="jpeg"),
        "truncated",
    ),
    "grey.png": (lambda path, pixels: save_image(path, pixels[..., 1]), "greyscale"),
    "grey rgb.jpg": (lambda path, pixels: save_image(path, pixels[..., [1, 1, 1]]), "greyscale"),
    "grey.dcm": (lambda path, pixels: write_dicom(path, pixels[..., 1]), "greyscale"),
    "frames.dcm": (
        lambda path, pixels: write_dicom(path, np.stack([pixels, pixels])),
        "multiple frames",
    ),
    "pages.tif": (write_multipage_tiff, "multiple frames"),
    "thumbnail.png": (lambda path, pixels: save_image(path, pixels[::12, ::12]), "too small"),
    "strip.png": (lambda path, _: save_image(path, np.zeros((200, 4000, 3))), "strip of 4000×200"),
    "phone.heic": (lambda path, _: path.write_bytes(b"\0\0\0\x18ftypheic" * 9), "HEIC.*as JPEG"),
    "web.avif": (lambda path, _: path.write_bytes(b"\0\0\0\x1cftypavif" * 9), "AVIF.*as JPEG"),
    "scan.pdf": (lambda path, pixels: Image.fromarray(pixels).save(path), "PDF.*as JPEG"),
    "oversized.png": (write_oversized_png_header, "100 megapixels"),
    "oversized.tif": (write_oversized_file, "200 MB"),
}


@pytest.mark.parametrize("file_name", INVALID_FILES)
def test_invalid_file_raises_one_line_error_with_name_and_cause(file_name, pixels, tmp_path):
    write_file, expected_message = INVALID_FILES[file_name]
    path = tmp_path / file_name
    write_file(path, pixels)
    with pytest.raises(tracker.InputError, match=expected_message) as error_info:
        tracker.analyze(path)
    assert file_name in str(error_info.value)
    assert "\n" not in str(error_info.value)


NON_FUNDUS_IMAGES = {
    "face": skimage.data.astronaut,
    "coffee": skimage.data.coffee,
    "cat": skimage.data.chelsea,
    "tissue": skimage.data.immunohistochemistry,
    "blank": lambda: np.zeros((600, 800, 3)),
    "orange": lambda: np.full((600, 800, 3), (200, 90, 40)),
    "document": lambda: cv2.resize(skimage.data.page(), (900, 600))[..., None] * (1, 0.93, 0.8),
    "false colour": lambda: skimage.data.retina()[..., [1, 0, 2]] * (1, 0.8, 0),
}


@pytest.mark.parametrize("image_name", NON_FUNDUS_IMAGES)
def test_non_fundus_image_is_ungradable_and_has_no_measurements(image_name, tmp_path):
    path = save_image(tmp_path / "image.png", NON_FUNDUS_IMAGES[image_name]())
    analysis = tracker.analyze(path)
    assert analysis.gradable is False
    assert analysis.area_mm2 is None
    assert analysis.dme_grade is None
    assert analysis.lesions == []
    assert not analysis.mask.any()
