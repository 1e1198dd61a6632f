"""The smallest CZI and LIF files that their readers open. No library here writes either."""

import struct

import imagecodecs

_CZI_TYPES = {("uint8", 2): 0, ("uint16", 2): 1, ("float32", 2): 2, ("uint8", 3): 3}


def _segment(name, content):
    return struct.pack("<16sqq", name, len(content), len(content)) + content


def write_czi(path, blocks, size=(0, 0, 0), channels=(), *, compress=False, z_header=""):
    """`blocks` holds pairs of pixels and their place, as in {"X": 4, "C": 1, "Z": 0, "S": 2}."""
    entries = []
    with path.open("wb") as file:
        file.seek(32 + 512)
        for pixels, place in blocks:
            starts = {"X": 0, "Y": 0, "Z": 0, "C": 0} | place
            lengths = {"Y": pixels.shape[0], "X": pixels.shape[1]}
            kind = _CZI_TYPES[pixels.dtype.name, pixels.ndim]
            entry = struct.pack(
                "<2siqii6xi", b"DV", kind, file.tell(), 0, 5 * compress, len(starts)
            )
            for axis, start in starts.items():
                entry += struct.pack("<4siifi", axis.encode(), start, lengths.get(axis, 1), 0, 0)
            entries.append(entry)
            data = imagecodecs.zstd_encode(pixels.tobytes()) if compress else pixels.tobytes()
            head = struct.pack("<iiq", 0, 0, len(data)) + entry.ljust(240, b"\0")
            file.write(_segment(b"ZISRAWSUBBLOCK", head + data))
        names = "".join(f'<Channel Name="{name}"/>' for name in channels)
        steps = "".join(
            f'<Distance Id="{axis}"><Value>{step}e-6</Value></Distance>'
            for axis, step in zip("ZYX", size, strict=True)
        )
        xml = (
            f"<ImageDocument><Metadata><Information><Image><Dimensions><Z>{z_header}</Z><Channels>"
            f"{names}</Channels></Dimensions></Image></Information><Scaling><Items>{steps}"
            "</Items></Scaling></Metadata></ImageDocument>"
        ).encode()
        metadata = file.tell()
        file.write(_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml))
        directory = file.tell()
        listed = struct.pack("<i124x", len(entries)) + b"".join(entries)
        file.write(_segment(b"ZISRAWDIRECTORY", listed))
        file.seek(0)
        file.write(_segment(b"ZISRAWFILE", struct.pack("<i48xqq444x", 1, directory, metadata)))
    return path


def write_lif(path, data, axes, size, attachments=""):
    """One image of two or three channels. `axes` names those of `data`, with M for tiles."""
    strides, sizes = (dict(zip(axes, v, strict=True)) for v in (data.strides, data.shape))
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="{8 * data.itemsize}" Min="0" '
        f'Max="1" Unit="" NameOfMeasuredQuantity="" LUTName="{colour}" IsLUTInverted="0" '
        f'BitInc="0" BytesInc="{c * strides["C"]}"/>'
        for c, colour in enumerate(["Green", "Red", "Blue"][: sizes["C"]])
    )
    steps = dict(zip("ZYX", size, strict=True))
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{sizes[axis]}" Origin="0" '
        f'Length="{steps.get(axis, 1) * (sizes[axis] - 1)}e-6" Unit="m" BitInc="0" '
        f'BytesInc="{strides[axis]}"/>'
        for axis, number in {"X": 1, "Y": 2, "Z": 3, "T": 4, "M": 10}.items()
        if axis in axes
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Children><Element Name="brain">'
        f"<Data><Image>{attachments}<ImageDescription><Channels>{channels}</Channels><Dimensions>"
        f'{dimensions}</Dimensions></ImageDescription></Image></Data><Memory Size="{data.nbytes}" '
        'MemoryBlockID="M"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    with path.open("wb") as file:
        file.write(struct.pack("<IIBI", 112, 2 * len(xml) + 5, 42, len(xml)))
        file.write(xml.encode("utf-16-le"))
        file.write(struct.pack("<IIBQBI", 112, 16, 42, data.nbytes, 42, 1) + b"M\0")
        data.tofile(file)
    return path
