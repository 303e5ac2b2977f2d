"""Read, alter and write test photographs, as image files and as DICOM instances."""

import io

import cv2
import numpy as np
from PIL import ExifTags, Image
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.encaps import encapsulate

from tracker.imaging.field_of_view import find_field_of_view
from tracker.research.simulation.camera import generate_smooth_noise, simulate_retake

# The encodings that GDCM writes, with its names for their transfer syntaxes.
GDCM_TRANSFER_SYNTAXES = {"lossless": "JPEGLosslessProcess14_1", "jpeg-ls": "JPEGLSLossless"}


def load_image(path):
    with Image.open(path) as image:
        return np.array(image)


def save_image(path, pixels, **options):
    """Save `pixels` as 8 bits per channel, and return `path`. `options` are passed to Pillow."""
    if "tif" not in path.suffix:
        options.setdefault("quality", 95)
        options.setdefault("compress_level", 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.ascontiguousarray(pixels).astype(np.uint8))
    image.save(path, **options)
    return path


def make_exif(taken=None, orientation=None):
    """Make EXIF tags. `taken` is the value of DateTimeOriginal."""
    tags = Image.Exif()
    if taken:
        tags[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: taken}
    if orientation:
        tags[ExifTags.Base.Orientation] = orientation
    return tags


def warp_vessels(pixels, seed):
    """Displace the vessels more than any change of pose could, and keep the field circular."""
    rng = np.random.default_rng(seed)
    height, width = pixels.shape[:2]
    y, x = np.indices((height, width), np.float32)
    centre_distance_px = np.hypot(x - width / 2, y - height / 2)
    # The displacement falls to zero before the edge of the field.
    amplitude_px = 24 * np.clip(3 - 3.2 * centre_distance_px / (height / 2), 0, 1)
    source_x = x + amplitude_px * generate_smooth_noise(rng, (height, width), 110)
    source_y = y + amplitude_px * generate_smooth_noise(rng, (height, width), 110)
    return cv2.remap(np.ascontiguousarray(pixels), source_x, source_y, cv2.INTER_CUBIC)


def retake_image(pixels, seed):
    """Simulate another photograph of the same retina."""
    rng = np.random.default_rng(seed)
    return simulate_retake(rng, pixels, find_field_of_view(pixels)).pixels


def shift_gaze(pixels, down_px):
    """Translate the retina downwards behind a fixed aperture."""
    centre_px = pixels.shape[0] // 2
    aperture_mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.circle(aperture_mask, (centre_px, centre_px), centre_px - 70, 1, cv2.FILLED)
    return np.roll(pixels, down_px, axis=0) * aperture_mask[..., None]


def add_shadow(pixels, xy, radius):
    """Darken a circle to 2% of its brightness. `xy` and `radius` are in pixels."""
    x, y = xy
    illumination = np.ones(pixels.shape[:2], np.float32)
    cv2.circle(illumination, (round(x), round(y)), radius, 0.02, cv2.FILLED)
    return pixels * cv2.blur(illumination, (61, 61))[..., None]


def write_dicom(path, pixels, encoding="rgb", **tags):
    """Write a new ophthalmic photography instance with the given tags, and return `path`."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    photometric_interpretation = "RGB" if pixels.shape[-1] == 3 else "MONOCHROME2"
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric_interpretation, 8)
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.update(tags)
    _encode_pixel_data(dataset, pixels, encoding)

    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    if encoding in GDCM_TRANSFER_SYNTAXES:
        _compress_with_gdcm(path, GDCM_TRANSFER_SYNTAXES[encoding])
    return path


def replace_dicom_tags(source, path, **tags):
    """Copy the instance at `source` to `path` with `tags` replaced, and return `path`."""
    dataset = dcmread(source)
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path)
    return path


def _encode_pixel_data(dataset, pixels, encoding):
    """Apply `encoding` to `dataset`. "rgb" and the GDCM encodings leave it uncompressed."""
    match encoding:
        case "planar":
            dataset.PlanarConfiguration = 1
            dataset.PixelData = pixels.transpose(2, 0, 1).tobytes()
        case "ybr422":
            dataset.PhotometricInterpretation = "YBR_FULL_422"
            dataset.PixelData = _pack_ybr422(pixels)
        case "deflated":
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        case "rle":
            dataset.compress(uid.RLELossless, generate_instance_uid=False)
        case "jpeg":
            dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
            dataset.PhotometricInterpretation = "YBR_FULL_422"
            dataset.PixelData = _encapsulate_frame(pixels, "JPEG", quality=97, subsampling=1)
        case "jpeg2000":
            dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
            dataset.PhotometricInterpretation = "RGB"
            dataset.PixelData = _encapsulate_frame(pixels, "JPEG2000", no_jp2=True)


def _pack_ybr422(pixels):
    """Pack every two adjacent pixels as the bytes Y1, Y2, Cb, Cr."""
    pixel_pairs = np.asarray(Image.fromarray(pixels).convert("YCbCr")).reshape(-1, 2, 3)
    luma = pixel_pairs[:, :, 0]
    chroma = pixel_pairs[:, :, 1:].mean(axis=1).round()
    return np.column_stack([luma, chroma]).astype(np.uint8).tobytes()


def _encapsulate_frame(pixels, image_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return encapsulate([buffer.getvalue()])


def _compress_with_gdcm(path, syntax_name):
    import gdcm

    reader = gdcm.ImageReader()
    reader.SetFileName(str(path))
    assert reader.Read()

    transcoder = gdcm.ImageChangeTransferSyntax()
    transcoder.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax_name)))
    transcoder.SetInput(reader.GetImage())
    assert transcoder.Change()

    writer = gdcm.ImageWriter()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(transcoder.GetOutput())
    assert writer.Write()
