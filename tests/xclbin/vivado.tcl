# Stands in for Vivado: runs a script, records its calls, and writes the kernel.xml that they describe.
set script [lindex $argv 0]
set argv [lrange $argv 1 end]
set calls [open calls.txt w]
set added {}
set buses {}

proc record {name body} {
    proc $name args "puts \$::calls \[join \[list $name {*}\$args\] \\t\]\n$body"
}
proc option {arguments name} { lindex $arguments [lsearch -exact $arguments $name]+1 }

namespace eval ipx {}
foreach name {
    create_project current_fileset update_compile_order close_project ipx::package_project ipx::current_core
    ipx::add_memory_map ipx::add_address_block ipx::create_xgui_files ipx::update_checksums
    ipx::check_integrity ipx::save_core
} { record $name "return $name" }

record add_files { foreach path [lindex $args end] { close [open $path] } }
record set_property { set ::property([lindex $args 2],[lindex $args 0]) [lindex $args 1]; return }
record ipx::associate_bus_interfaces { lappend ::buses [option $args -busif] }
record ipx::add_register { lappend ::added [lindex $args 0]; lindex $args 0 }
record ipx::get_bus_interfaces { lindex $args 0 }
record ipx::add_bus_parameter { join [lrange $args end-1 end] : }
record ipx::add_register_parameter { join $args : }

record package_xo {
    set xml [open kernel.xml w]
    puts $xml "<root><kernel hwControlProtocol='[option $args -ctrl_protocol]'>"
    # As Vivado does, it takes the widths from the top's ports.
    set top [read [open [lindex $::sources end]]]
    foreach bus [lsearch -all -inline $::buses m_axi_*] {
        regexp "\\\[(\\d+):0\\\] ${bus}_RDATA" $top -> highest
        puts $xml "<port name='$bus' mode='master' dataWidth='[expr {$highest + 1}]'/>"
    }
    set id -1
    foreach name $::added {
        if {$name in {CTRL GIER IP_IER IP_ISR}} continue
        set port s_axi_control
        catch { set port $::property(ASSOCIATED_BUSIF:$name,value) }
        set size [expr {$::property($name,size) / 8}]
        set offset $::property($name,address_offset)
        puts $xml "<arg name='$name' id='[incr id]' port='$port' size='$size' offset='$offset'/>"
    }
    puts $xml "</kernel></root>"
    close $xml
}

source $script
close $calls
