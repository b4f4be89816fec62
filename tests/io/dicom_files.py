"""DICOM files, written by pydicom."""

import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid


def write(path, pixels, colours="MONOCHROME2", bits=None, packing=None, **attributes):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = CTImageStorage, generate_uid()
    data.SeriesInstanceUID = "1.2.3"
    data.set_pixel_data(pixels, colours, bits or 8 * pixels.itemsize)
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.update(attributes)
    if packing:
        data.compress(packing)
    data.save_as(path, enforce_file_format=True)
    return path


def slices(folder, volume, places=None, name="{}.dcm", **attributes):
    """Write a file for each slice. Neither names nor instance numbers are in order."""
    folder.mkdir(exist_ok=True)
    attributes = {
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.5, 0.25],
    } | attributes
    for k, pixels in enumerate(volume):
        place = [0, 0, 2 * k] if places is None else [round(float(x), 6) for x in places[k]]
        number = (k + 3) % len(volume)
        write(
            folder / name.format(number),
            pixels,
            ImagePositionPatient=place,
            InstanceNumber=number,
            **attributes,
        )
    return folder
