"""The Fortran module: a subroutine that takes assumed-shape arrays, around the column-major C function."""

from collections.abc import Sequence

from hotloop.exporting.header import MARK, Facts, describe
from hotloop.exporting.linkage import COLUMN_MAJOR
from hotloop.exporting.messages import MEANINGS
from hotloop.exporting.names import comment_lines
from hotloop.exporting.signature import DType, Parameter, Signature

# The module's own names start with "hotloop_", which no parameter does.
_HELPERS = """\
  ! The message of this thread's last call that failed.
  function {name}_error() result(hotloop_text)
    character(:), allocatable :: hotloop_text
    character(kind=c_char), pointer :: hotloop_letters(:)
    integer :: hotloop_k
    call c_f_pointer(hotloop_error(), hotloop_letters, [1024])
    hotloop_text = ""
    do hotloop_k = 1, 1024
      if (hotloop_letters(hotloop_k) == c_null_char) exit
      hotloop_text = hotloop_text // hotloop_letters(hotloop_k)
    end do
  end function

  ! Let each call use up to this many threads.
  subroutine {name}_set_threads(hotloop_count, status)
    integer, intent(in) :: hotloop_count
    integer, intent(out), optional :: status
    call hotloop_finish(hotloop_set_threads(int(hotloop_count, c_int)), status)
  end subroutine

  subroutine hotloop_finish(hotloop_status, status)
    use, intrinsic :: iso_fortran_env, only: hotloop_unit => error_unit
    integer(c_int), intent(in) :: hotloop_status
    integer, intent(out), optional :: status
    if (present(status)) then
      status = hotloop_status
    else if (hotloop_status /= 0) then
      write (hotloop_unit, "(a)") {name}_error()
      flush (hotloop_unit)
      error stop 1
    end if
  end subroutine"""
_INTERFACES = """\
    type(c_ptr) function hotloop_error() &
        bind(c, name="{name}_error")
      import
    end function
    integer(c_int) function hotloop_set_threads(count) &
        bind(c, name="{name}_set_threads")
      import
      integer(c_int), value :: count
    end function"""
_FREE = """\
    subroutine hotloop_free(result) &
        bind(c, name="{name}_free")
      import
      type(c_ptr), value :: result
    end subroutine"""


def _type(dtype: DType) -> str:
    """Fortran has no unsigned integers, so their bits are those of signed ones."""
    if dtype.kind in "iu":
        return f"integer(c_int{8 * dtype.itemsize}_t)"
    return {
        "bool": "logical(c_bool)",
        "float32": "real(c_float)",
        "float64": "real(c_double)",
        "complex64": "complex(c_float_complex)",
        "complex128": "complex(c_double_complex)",
    }[dtype.name]


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"{indent}! {line}".rstrip() for line in comment_lines(text)]


def _listed(items: Sequence[str], indent: str) -> str:
    """A statement may have only so many lines, of only so many characters."""
    lines = [""]
    for item in items:
        lines += [""] * (bool(lines[-1]) and len(lines[-1]) + len(item) > 100)
        lines[-1] += f"{item}, "
    return (
        "(" + "".join(f" &\n{indent}    {line.rstrip()}" for line in lines).removesuffix(",") + ")" if items else "()"
    )


def _interface(signature: Signature, symbol: str) -> list[str]:
    names, lines = list[str](), list[str]()
    for each in signature.parameters:
        names += [each.name, *each.extents]
        if each.role == "new":
            lines.append(f"type(c_ptr), intent(out) :: {each.name}")
        else:
            passing = "value" if each.is_by_value else f"intent({each.role})"
            lines.append(f"{_type(each.dtype)}, {passing} :: {each.name}{'(*)' * bool(each.ndim)}")
        lines += [
            f"integer(c_int64_t), {'intent(out)' if each.role == 'new' else 'value'} :: {x}" for x in each.extents
        ]
    return [
        f"    integer(c_int) function hotloop_call{_listed(names, '    ')} &",
        f'        bind(c, name="{symbol}")',
        *(f"      {line}" for line in ("import", *lines)),
        "    end function",
    ]


def _is_long(parameter: Parameter) -> bool:
    return parameter.is_by_value and parameter.dtype.name == "int64"


def _subroutine(signature: Signature, name: str, integer: str) -> list[str]:
    """`integer` is the type of the arguments that are Python's ints."""
    declarations, values, after = list[str](), list[str](), list[str]()
    for number, each in enumerate(signature.parameters):
        type, axes = _type(each.dtype), f"({', '.join(':' * each.ndim)})" if each.ndim else ""
        if each.role == "new":
            address, view = f"hotloop_address{number}", f"hotloop_view{number}"
            declarations += [f"{type}, allocatable, intent(out) :: {each.name}{axes}", f"type(c_ptr) :: {address}"]
            declarations += [f"{type}, pointer :: {view}{axes}", *(f"integer(c_int64_t) :: {x}" for x in each.extents)]
            values += [address, *each.extents]
            shape = f"[{_listed(each.extents, '      ')[1:-1]}]"
            after += [f"  call c_f_pointer({address}, {view}, {shape})", f"  {each.name} = {view}"]
            after.append(f"  call hotloop_free({address})")
        elif each.is_by_value and each.dtype.kind == "b":
            declarations.append(f"logical, intent(in) :: {each.name}")
            values.append(f"logical({each.name}, c_bool)")
        elif _is_long(each):
            declarations.append(f"{integer}, intent(in) :: {each.name}")
            values.append(f"int({each.name}, c_int64_t)")
        else:
            declarations.append(f"{type}, {'contiguous, ' * bool(axes)}intent({each.role}) :: {each.name}{axes}")
            values += [each.name, *(f"size({each.name}, {k + 1}, c_int64_t)" for k in range(len(each.extents)))]
    lines = [
        *declarations,
        "integer, intent(out), optional :: status",
        "integer(c_int) :: hotloop_status",
        f"hotloop_status = hotloop_call{_listed(values, '    ')}",
        *["if (hotloop_status == 0) then", *after, "end if"] * bool(after),
        "call hotloop_finish(hotloop_status, status)",
    ]
    head = f"  recursive subroutine {name}{_listed([*(each.name for each in signature.parameters), 'status'], '  ')}"
    return [head, *(f"    {line}" for line in lines), "  end subroutine", ""]


def module_of(facts: Facts) -> str:
    signature, name = facts.signature, facts.signature.name
    # A literal such as 100 has 32 bits, so the subroutine takes either kind.
    kinds = {"hotloop_run": "integer(c_int64_t)"}
    kinds.update({"hotloop_run32": "integer(c_int32_t)"} if any(map(_is_long, signature.parameters)) else {})
    text = (
        f"{describe(facts, facts.by_columns or facts.by_rows)}\n\nAn array has the same shape as in Python: a(i, j) is "
        "a[i - 1, j - 1], and a_extent0 is size(a, 1). Integers that are indices still count from 0. Unless `status` "
        "is given, a call that fails prints its message and stops the program."
    )
    lines = [
        *_comment(f"{MARK}, {facts.origin}.\n\n{facts.build[1]}"),
        f"module {name}_module",
        "  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_double, c_double_complex, c_f_pointer, c_float, &",
        "      c_float_complex, c_int, c_int8_t, c_int16_t, c_int32_t, c_int64_t, c_null_char, c_ptr",
        "  implicit none",
        "  private",
        *(f"  public :: {name}{ending}" for ending in ("", "_error", "_set_threads")),
        "",
        *(
            f"  ! {meaning}\n  integer, parameter, public :: {name.upper()}_{each.name} = {each.value}"
            for each, meaning in MEANINGS.items()
        ),
        "",
        *_comment(text, "  "),
        f"  interface {name}\n    module procedure {', '.join(kinds)}\n  end interface\n",
        "  interface",
        *_interface(signature, name + COLUMN_MAJOR * bool(facts.by_columns)),
        _INTERFACES.format(name=name),
        *[_FREE.format(name=name)] * any(each.role == "new" for each in signature.outputs),
        "  end interface\n\ncontains\n",
        *(line for title, integer in kinds.items() for line in _subroutine(signature, title, integer)),
        _HELPERS.format(name=name),
        "end module\n",
    ]
    return "\n".join(lines)
