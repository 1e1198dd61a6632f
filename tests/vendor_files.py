"""The smallest files that each vendor's reader opens. No library here writes these formats."""

import io
import struct

import h5py
import imagecodecs
import numpy as np
import tifffile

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


def write_oif(path, data, size, *, descending=False):
    """A (c, z, y, x) stack as an OIF file with its folder, or as an OIB file."""
    steps = {"Z": f'Interval={size[0] * 1000}\nPixUnit="nm"\nStartPosition=0\n'}
    steps["Z"] += f"EndPosition={-9000 if descending else 9000}\n"
    lengths = dict(zip("CZYX", data.shape, strict=True))
    text = (
        '[ProfileSaveInfo]\nName="a"\nVersion="1.2"\n[Axis Parameter Common]\nAxisOrder="XYCZ"\n'
        '[Channel 1 Parameters]\nDyeName="Cy5"\n[Channel 2 Parameters]\nDyeName="(null)"\n'
        f"[Reference Image Parameter]\nValidBitCounts=12\nWidthConvertValue={size[2]}"
        f'\nWidthUnit="um"\nHeightConvertValue={size[1]}\nHeightUnit="um"\n'
    )
    for number, axis in enumerate("XYCZTALP"):
        text += f'[Axis {number} Parameters Common]\nAxisCode="{axis}"\n'
        text += f"MaxSize={lengths.get(axis, 0)}\n{steps.get(axis, '')}"
    planes = {}
    for c, z in np.ndindex(data.shape[:2]):
        tifffile.imwrite(content := io.BytesIO(), data[c, z])
        planes[f"s_C{c + 1:03}Z{z + 1:03}.tif"] = content.getvalue()
    if path.suffix == ".oif":
        path.write_text(text, "utf-16")
        (folder := path.with_name(path.name + ".files")).mkdir()
        for name, content in planes.items():
            (folder / name).write_bytes(content)
        return path
    named = {"a.oif": text.encode(), **planes}
    streams = {f"Stream{i:05}": content for i, content in enumerate(named.values())}
    listed = "".join(f"{stream}={name}\n" for stream, name in zip(streams, named, strict=True))
    info = f"[OibSaveInfo]\nMainFileName=Stream00000\n{listed}"
    path.write_bytes(_compound_file({"OibInfo.txt": info.encode(), **streams}))
    return path


def _compound_file(streams):
    """An OLE file of 4,096-byte sectors: the allocation table, the directory, then the streams."""

    def entry(name, kind, right, child, start, size):
        name = name.encode("utf-16-le")
        fields = name, len(name) + 2, kind, 1, -1, right, child, start, size
        return struct.pack("<64sHBBiii36xiQ", *fields)

    directory = entry("Root Entry", 5, -1, 1, -2, 0)
    for i, name in enumerate(streams, 1):
        directory += entry(name, 2, i + 1 if i < len(streams) else -1, -1, i + 1, 4096)
    unused = struct.pack("<68xiii48x", -1, -1, -1) * (31 - len(streams))
    head = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10i", 62, 4, 0xFFFE, 12, 6, 1, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    table = struct.pack("<i", -3) + struct.pack("<i", -2) * (len(streams) + 1)
    sectors = [head.ljust(512, b"\xff").ljust(4096, b"\0"), table.ljust(4096, b"\xff")]
    return b"".join([*sectors, directory + unused, *(s.ljust(4096) for s in streams.values())])


def write_oir(path, data, size, *, without=None):
    """A (c, z, y, x) stack of uint16, but for the plane `without`. The z step may be negative."""
    channels = "".join(
        f'<channel id="c{c}" order="{c}"><name>CH{c + 1}</name></channel>' for c in range(len(data))
    )
    header = (
        f'<?xml version="1.0"?><lsmimage:i xmlns:lsmimage="a">{channels}'
        f"<length><x>{size[2]}</x><y>{size[1]}</y></length></lsmimage:i>"
    )
    blocks = [(0, header.encode())]
    for z, c in np.ndindex(data.shape[1], len(data)):
        frame = (
            f'<?xml version="1.0"?><f><width>{data.shape[3]}</width>'
            f"<height>{data.shape[2]}</height><depth>2</depth><axisValue><axisType>ZSTACK</axisType>"
            f"<position>{100 + z * size[0]}</position></axisValue></f>"
        )
        name = f"z{z + 1:03}_0_1_c{c}_0".encode()
        if (c, z) != without:
            blocks += [(1, frame.encode()), (3, struct.pack("<8xI", len(name)) + name)]
            blocks += [(4, data[c, z].tobytes())]
    body, index = b"", b"\xff" * 4
    for kind, content in blocks:
        index += struct.pack("<Q", 96 + len(body))
        body += struct.pack("<II", len(content), kind) + content
    head = struct.pack("<16s16xQQ48x", b"OLYMPUSRAWFORMAT", 96 + len(body + index), 96 + len(body))
    path.write_bytes(head + body + index)
    return path


def write_ims(path, data, size, corner=(0, 0, 0)):
    """A (t, c, z, y, x) array, padded to whole chunks as Imaris does."""

    def describe(group, **values):
        for name, value in values.items():
            group.attrs[name] = np.frombuffer(str(value).encode(), "S1")

    with h5py.File(path, "w") as file:
        image = file.create_group("DataSetInfo/Image")
        describe(image, Unit="um", **dict(zip("ZYX", data.shape[2:], strict=True)))
        for axis, low, step, count in zip("210", corner, size, data.shape[2:], strict=True):
            describe(image, **{f"ExtMin{axis}": low, f"ExtMax{axis}": low + step * count})
        describe(file.create_group("DataSetInfo/Channel 0"), Name="nc82")
        for t, c in np.ndindex(data.shape[:2]):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint {t}/Channel {c}")
            group.create_dataset("Data", data=np.pad(data[t, c], (0, 3)), compression="gzip")
    return path
